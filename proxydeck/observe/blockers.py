from proxydeck.observe.causes import *  # noqa: F403 MOVED

from proxydeck.observe.history import *  # noqa: F403 MOVED

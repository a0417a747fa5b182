from proxydeck.observe.proxy import *  # noqa: F403 MOVED

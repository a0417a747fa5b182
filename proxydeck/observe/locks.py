from proxydeck.observe.node import *  # noqa: F403 MOVED

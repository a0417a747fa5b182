from proxydeck.sandbox.proxy import *  # noqa: F403 MOVED

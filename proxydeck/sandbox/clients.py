from proxydeck.sandbox.sessions import *  # noqa: F403 MOVED

from proxydeck.model.sessions import *  # noqa: F403 MOVED

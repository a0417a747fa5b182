from proxydeck.model.config import *  # noqa: F403 MOVED

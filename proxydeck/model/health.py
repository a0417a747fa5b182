from proxydeck.model.monitor import *  # noqa: F403 MOVED

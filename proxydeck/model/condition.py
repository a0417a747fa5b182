from proxydeck.model.cluster import *  # noqa: F403 MOVED

from proxydeck.model.normalise import *  # noqa: F403 MOVED

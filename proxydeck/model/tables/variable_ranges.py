from proxydeck.model.variables import *  # noqa: F403 MOVED

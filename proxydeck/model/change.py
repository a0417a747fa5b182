from proxydeck.model.edits import *  # noqa: F403 MOVED

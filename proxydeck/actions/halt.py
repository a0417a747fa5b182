from proxydeck.actions.run import *  # noqa: F403 MOVED

from proxydeck.actions.verbs.load import *  # noqa: F403 MOVED

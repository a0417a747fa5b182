from proxydeck.actions.verbs.add import *  # noqa: F403 MOVED

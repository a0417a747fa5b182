from proxydeck.actions.verbs.set import *  # noqa: F403 MOVED

from proxydeck.actions.verbs.drain import *  # noqa: F403 MOVED

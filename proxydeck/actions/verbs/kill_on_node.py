from proxydeck.actions.verbs.kill import *  # noqa: F403 MOVED

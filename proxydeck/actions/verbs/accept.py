from proxydeck.actions.verbs.reject import *  # noqa: F403 MOVED

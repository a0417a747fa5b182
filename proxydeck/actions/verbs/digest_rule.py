from proxydeck.actions.verbs.rule import *  # noqa: F403 MOVED

from proxydeck.actions.intent import *  # noqa: F403 MOVED

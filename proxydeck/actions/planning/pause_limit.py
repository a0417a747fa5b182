from proxydeck.actions.planning.effects import *  # noqa: F403 MOVED

from proxydeck.actions.planning.steps import *  # noqa: F403 MOVED

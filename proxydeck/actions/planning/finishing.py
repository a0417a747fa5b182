from proxydeck.actions.planning.draft import *  # noqa: F403 MOVED

from proxydeck.actions.planning.lasting import *  # noqa: F403 MOVED

from proxydeck.actions.planning.session_plan import *  # noqa: F403 MOVED

from proxydeck.actions.planning.recovered_rows import *  # noqa: F403 MOVED

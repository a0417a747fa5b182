from proxydeck.model.tables.columns import *  # noqa: F403 MOVED

from proxydeck.actions.records.journal import *  # noqa: F403 MOVED

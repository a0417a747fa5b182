from proxydeck.actions.records.claim import *  # noqa: F403 MOVED

from proxydeck.clients.insert_ids import *  # noqa: F403 MOVED

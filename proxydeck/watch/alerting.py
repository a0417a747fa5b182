from proxydeck.watch.alerts import *  # noqa: F403 MOVED

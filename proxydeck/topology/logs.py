from proxydeck.topology.monitors import *  # noqa: F403 MOVED

from proxydeck.topology.replication_hostgroups import *  # noqa: F403 MOVED

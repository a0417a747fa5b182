from proxydeck.topology.galera.node import *  # noqa: F403 MOVED

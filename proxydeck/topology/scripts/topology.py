from proxydeck.topology.scripted import *  # noqa: F403 MOVED

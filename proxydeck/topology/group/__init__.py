"""MySQL Group Replication, placed by ProxySQL's own monitor."""

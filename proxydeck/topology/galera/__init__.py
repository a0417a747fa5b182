"""Galera clusters that ProxySQL's own monitor places, by mysql_galera_hostgroups."""

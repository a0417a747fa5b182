"""Replication hostgroups: a primary and its replicas, placed by read_only."""

"""Watching a cluster with nobody at the console."""

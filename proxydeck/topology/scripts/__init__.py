"""Galera under a scheduler script."""

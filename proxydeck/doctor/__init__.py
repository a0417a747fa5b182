"""Checks that take a snapshot and return findings."""

"""Recordings, their player, and the sandbox."""

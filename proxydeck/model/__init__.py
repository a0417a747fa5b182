"""Frozen data and pure functions. Nothing here does I/O."""

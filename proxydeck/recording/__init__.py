"""Recordings: their format, writing, redacting and playing."""

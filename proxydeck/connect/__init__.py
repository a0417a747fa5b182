"""Connections to real servers, and the wording of their errors."""

"""Connections to real servers, SQL quoting, and the wording of connection errors."""

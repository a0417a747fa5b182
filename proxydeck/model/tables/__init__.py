"""ProxySQL's configuration tables and variables: their names, columns, limits and secrets."""

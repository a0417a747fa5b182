"""Settings, connections and SQL quoting."""

"""Reading proxies and nodes into snapshots."""

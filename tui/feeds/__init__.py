"""Where the console gets its snapshots, and where its actions run."""

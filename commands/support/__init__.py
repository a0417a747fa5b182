"""What the subcommands share: options, output, and where snapshots come from."""

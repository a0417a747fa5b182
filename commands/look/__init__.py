"""The subcommands that only read."""

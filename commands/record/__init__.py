"""The subcommands that write and play recordings."""

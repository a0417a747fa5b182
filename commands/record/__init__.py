"""The subcommands that write and play recordings, or keep running with no screen."""

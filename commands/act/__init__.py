"""The subcommands that change a cluster, or wait for it."""

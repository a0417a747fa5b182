"""From a snapshot and a wanted change to a plan. Nothing here reads from a server or writes to one."""

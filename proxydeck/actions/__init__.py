"""Changing a cluster. `verbs` say what to change, `planning` works out how, and `execution` does it."""

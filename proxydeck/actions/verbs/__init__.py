"""One file per verb. Each turns a request into a `Change`, and that into a plan."""

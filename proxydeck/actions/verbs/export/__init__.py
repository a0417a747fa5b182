"""`export` and `apply`, and the file that they share."""

"""The settings: one module for each place that they come from, and `precedence` to put those in order."""

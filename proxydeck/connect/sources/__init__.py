"""Where settings come from: one module for each source, and `precedence` to put them in order."""

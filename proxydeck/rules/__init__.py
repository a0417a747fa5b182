"""Query rules: where they send a statement, whether they are sound, and the rules that proxydeck itself adds."""

"""Carrying out a plan: the claim, the journal, the fence and the steps."""

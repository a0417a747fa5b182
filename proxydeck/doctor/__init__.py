"""What can be done about the findings: their fixes, and whether a switch would go through."""

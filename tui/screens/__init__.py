"""The views. view.py says how to add one."""

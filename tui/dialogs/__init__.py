"""What opens over a view and takes the keys until it closes."""

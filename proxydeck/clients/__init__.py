"""What clients do with their connections: insert ids, session state, locks and pools."""

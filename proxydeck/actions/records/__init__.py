"""What is kept about actions: the claim on each proxy, the journal, and the shared history."""

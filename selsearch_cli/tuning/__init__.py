"""Strategy search, and training of the learned order."""

"""The learned order: its features, its model file and its training."""

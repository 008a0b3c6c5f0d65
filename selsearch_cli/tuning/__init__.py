"""Choosing strategies for a user's images, within a budget."""

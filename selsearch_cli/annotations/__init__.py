"""Annotated objects, and their pairing with images."""

"""Selective Search itself: arrays in, arrays out, no I/O."""

# Raise this whenever the same image, config and seed would give other arrays:
# a run refuses to mix results of two versions in one file.
ALGORITHM_VERSION = 3

"""The HDF5 layout of a proposals file."""

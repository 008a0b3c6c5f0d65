"""A function over many items, on local workers or on Dask. It knows nothing of images."""

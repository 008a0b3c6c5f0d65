"""Runs over many images: plan, workers, resume and shards."""

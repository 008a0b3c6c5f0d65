"""Where images live: their names, their bytes and their fingerprints."""

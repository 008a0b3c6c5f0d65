"""What the detector and the part model share."""

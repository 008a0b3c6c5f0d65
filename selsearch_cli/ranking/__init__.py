"""From a forest to ordered boxes."""

"""From regions to masks: a box's own region, and the object inside any box."""

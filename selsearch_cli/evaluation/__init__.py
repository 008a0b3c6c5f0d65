"""How well proposals cover annotated objects."""

"""What the fixtures of tests/view are made of."""

BLUE, GROUND = (20, 40, 220), (90, 90, 90)
OBJECT = [240, 40, 360, 120]
MARKUP = "<img src=x onerror=document.title=1>\"'&{{7}}.png"
# Unsmoothed and at half size, so that the object is exactly one region.
CONFIG = {
    "strategies": {"colour_spaces": "RGB", "similarities": "CS", "k": 50, "sigma": 0, "scale": 0.5}
}

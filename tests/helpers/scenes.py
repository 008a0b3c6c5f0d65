"""Made-up images for the tests of the search."""

import numpy as np


def scene(seed, height=60, width=80, noise=6, n_objects=6):
    """Coloured rectangles under noise, and their boxes (later ones may hide earlier ones)."""
    random = np.random.default_rng(seed)
    image, boxes = np.tile(random.uniform(0, 255, 3), (height, width, 1)), []
    for _ in range(n_objects):
        h, w = (random.integers(side // 6 + 1, side // 2 + 2) for side in (height, width))
        y, x = random.integers(height - h + 1), random.integers(width - w + 1)
        image[y : y + h, x : x + w] = random.uniform(0, 255, 3)
        boxes.append([x, y, x + w, y + h])
    image += random.normal(0, noise, image.shape)
    return image.clip(0, 255).astype(np.uint8), np.array(boxes)


def one_group(colour_spaces="RGB", similarities="CTSF", k=50, min_side=1, **more):
    group = {"colour_spaces": colour_spaces, "similarities": similarities, "k": k, **more}
    return {"strategies": [group], "min_side": min_side}


def red_among_others(seed):
    """A scene with a red rectangle on top, and its (1, 4) box."""
    image, boxes = scene(seed, 120, 160, n_objects=8)
    x0, y0, x1, y1 = boxes[-1]
    image[..., 0] //= 2
    image[y0:y1, x0:x1] = (250, 20, 20)
    return image, boxes[-1:]


def random_boxes(seed, count, side=100):
    corners = np.random.default_rng(seed).integers(0, side, (count, 2, 2))
    return np.hstack([corners.min(axis=1), corners.max(axis=1) + 1]).astype(np.int32)

"""A made-up detection set: striped discs and chequered squares on mottled ground."""

import json

import cv2
import numpy as np
from PIL import Image

WIDTH, HEIGHT = 128, 96
TINY_CONFIG = """
proposals: {strategies: {colour_spaces: [RGB], similarities: [CTSF], k: 150}, min_side: 12}
step: 2
descriptors: [{kind: sift, sigma: 1.2}, {kind: opponent, sigma: 1.2}]
words: 24
components: 8
branches: 4
pyramid: [1, 2]
knots: [0.01, 0.04, 0.2]
rounds: 1
"""


def scene(seed):
    """An image and its (class, box) pairs. Every third image lacks one of the classes."""
    rng = np.random.default_rng(seed)
    ground = cv2.resize(rng.uniform(90, 130, (6, 8, 3)), (WIDTH, HEIGHT))
    names = rng.permutation(["disc", "square"])[: 1 if seed % 3 == 0 else 2]
    objects = []
    for left, name in zip((0, WIDTH // 2), names.tolist(), strict=False):
        side = int(rng.integers(30, 50))
        x0, y0 = left + int(rng.integers(2, 62 - side)), int(rng.integers(2, HEIGHT - side - 2))
        y, x = np.indices((side, side))
        inside = np.hypot(*(np.stack([x, y]) - side / 2 + 0.5)) < side / 2
        pattern = y // 3 % 2 if name == "disc" else (x // 4 + y // 4) % 2
        colour = rng.permutation([220, 30, rng.integers(30, 220)]) + 12 * pattern[..., None]
        covered = inside | (name == "square")
        ground[y0 : y0 + side, x0 : x0 + side][covered] = colour[covered]
        objects.append((name, [x0, y0, x0 + side, y0 + side]))
    return ground.astype(np.uint8), objects


def write_voc(folder, splits):
    """`splits` maps each split's name to its seeds. The same set is also written as coco.json."""
    for name in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / name).mkdir(parents=True)
    categories = [{"id": name, "name": name} for name in ("disc", "square")]
    coco = {"images": [], "annotations": [], "categories": categories}
    for split, seeds in splits.items():
        (folder / f"ImageSets/Main/{split}.txt").write_text("".join(f"{n:03}\n" for n in seeds))
        for seed in seeds:
            pixels, objects = scene(seed)
            Image.fromarray(pixels).save(folder / f"JPEGImages/{seed:03}.png")
            xml = f"<annotation><size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
            coco["images"].append({"id": seed, "file_name": f"{seed:03}.png"})
            for name, (x0, y0, x1, y1) in objects:
                xml += (
                    f"<object><name>{name}</name><bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
                    f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
                )
                box = [x0, y0, x1 - x0, y1 - y0]
                coco["annotations"].append({"image_id": seed, "category_id": name, "bbox": box})
            (folder / f"Annotations/{seed:03}.xml").write_text(xml + "</annotation>")
    (folder / "coco.json").write_text(json.dumps(coco))
    (folder / "tiny.yaml").write_text(TINY_CONFIG)
    return folder

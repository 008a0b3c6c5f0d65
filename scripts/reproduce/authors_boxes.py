"""Look for our starting regions' boxes among those that the authors' MATLAB code published.

FOLDER holds NAME.jpg and NAME_boxes.csv (x0,y0,x1,y1 under a header line) for each image.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np
from scipy.ndimage import find_objects
from skimage.segmentation import felzenszwalb

from selsearch_cli._support.arrays import Array
from selsearch_cli.api import propose
from selsearch_cli.images import read_image

BASE = {"colour_spaces": "RGB", "similarities": "flat", "k": 100}
CHANGES = [
    ("k", 50), ("k", 150), ("k", 200), ("sigma", 0.7), ("sigma", 0.9), ("neighbours", 4),
    ("min_region", 50), ("colour_spaces", "HSV"), ("colour_spaces", "Lab"),
]  # fmt: skip


def our_labels(change: dict[str, object], rgb: Array) -> Array:
    return propose(rgb, {"strategies": [BASE | change], "rank": "paper"}).regions.labels[0]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folder: Path) -> None:
    published = []
    for path in sorted(folder.glob("*_boxes.csv")):
        rgb = read_image(path.with_name(path.name.replace("_boxes.csv", ".jpg"))).pixels
        boxes = np.loadtxt(path, int, delimiter=",", skiprows=1).tolist()
        published.append((rgb, set(map(tuple, boxes))))
    segmenters: dict[str, Callable[[Array], Array]] = {
        "RGB, k 100, in float64 by scikit-image": partial(felzenszwalb, scale=100, min_size=100),
        "RGB, k 100": partial(our_labels, {}),
        **{f"with `{key}: {value}`": partial(our_labels, {key: value}) for key, value in CHANGES},
    }
    click.echo("| Segmentation | Regions | Boxes found exactly |\n|---|--:|--:|")
    for name, segment in segmenters.items():
        found = [
            (x.start, y.start, x.stop, y.stop) in boxes
            for rgb, boxes in published
            for y, x in find_objects(segment(rgb) + 1)
        ]
        click.echo(f"| {name} | {len(found):,} | {np.mean(found):.0%} |")


if __name__ == "__main__":
    main()

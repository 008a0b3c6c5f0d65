"""Measure what rounding the edge weights does to the boxes, on the first images of a VOC split.

The search runs as it is, but for its segmentation, which is replaced by a plain one.
"""

from functools import partial
from pathlib import Path
from unittest import mock

import click
import numba
import numpy as np

from selsearch_cli import propose
from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel
from selsearch_cli.annotations.examples import all_examples
from selsearch_cli.annotations.voc import VocAnnotations
from selsearch_cli.evaluation import metrics
from selsearch_cli.evaluation.matches import match_boxes
from selsearch_cli.search import graph_search
from selsearch_cli.search.edges import STEPS_PER_LEVEL

RGB = {"strategies": [{"colour_spaces": "RGB", "similarities": "CTSF", "k": 50}], "rank": "paper"}
STEPS = {"Rounded to 1/16": 16, "Rounded to 1/64": 64, "Exact": 0}
Edges = tuple[tuple[int, ...], Array, Array, Array]  # shape; both ends and the weight, by weight


def sorted_edges(steps: int, _: Array, planes: Array, *__: object) -> Edges:
    pixel = np.arange(planes[0].size).reshape(planes[0].shape)
    padded = np.pad(pixel, 1, constant_values=-1)
    after = [padded[1:-1, 2:], padded[2:, 1:-1], padded[2:, 2:], padded[2:, :-2]]
    first, second = pixel.repeat(4), np.dstack(after).ravel()
    first, second = first[second >= 0], second[second >= 0]
    weights = np.sqrt(sum((plane.take(first) - plane.take(second)) ** 2 for plane in planes))
    if steps:
        weights = np.rint(weights * steps) / steps
    # A stable sort, but quick: the bits of positive floats are in the order of their values.
    order = np.sort(weights.view(np.int32).astype(np.int64) << 32 | np.arange(len(weights)))
    order &= 2**32 - 1
    return pixel.shape, first[order], second[order], weights[order]


def segment(_: Array, edges: Edges, tolerance: int, min_region: int) -> tuple[Array, int]:
    shape, *arrays = edges
    roots = _roots(np.prod(shape), *arrays, tolerance / STEPS_PER_LEVEL, min_region)
    numbers = np.cumsum(roots == np.arange(len(roots)), dtype=np.int32)
    return (numbers[roots] - 1).reshape(shape), int(numbers[-1])


@numba.njit
def _roots(n: int, first: Array, second: Array, weights: Array, k: float, least: int) -> Array:
    parent, size, limit = np.arange(n), np.ones(n), np.full(n, k)

    def root(pixel: int) -> int:
        while parent[pixel] != pixel:
            parent[pixel] = parent[parent[pixel]]
            pixel = parent[pixel]
        return pixel

    for small_ones in (False, True):
        for i, weight in enumerate(weights):
            a, b = root(first[i]), root(second[i])
            if a != b and (
                min(size[a], size[b]) < least if small_ones else weight <= min(limit[a], limit[b])
            ):
                a, b = (a, b) if size[a] >= size[b] else (b, a)
                parent[b] = a
                size[a] += size[b]
                limit[a] = weight + k / size[a]
    return np.array([root(pixel) for pixel in range(n)])


@click.command(help=__doc__)
@click.argument("voc", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--split", default="train", show_default=True)
@click.option("--images", default=100, show_default=True)
def main(voc: Path, split: str, images: int) -> None:
    dataset = VocAnnotations(voc, split)
    examples = all_examples(None, dataset)[:images]
    annotated = [example.objects for example in examples]
    classes = np.concatenate([np.array(one.classes, str)[~one.ignored] for one in annotated])
    # The search's kernel runs as Python, and calls each of its stages as a kernel.
    stages = {
        name: kernel(value.py_func)
        for name, value in vars(graph_search).items()
        if hasattr(value, "py_func")
    }
    stages |= {"_search": graph_search._search.py_func, "segment": segment}
    click.echo("| Weights | Boxes, RGB with k = 50 | Boxes, `fast` | MABO, `fast` |")
    for name, steps in STEPS.items():
        counts, best = [], []
        stages["sorted_edges"] = partial(sorted_edges, steps)
        with mock.patch.multiple(graph_search, **stages):
            for example, one in zip(examples, annotated, strict=True):
                rgb, fast = (propose(example.pixels(), c) for c in (RGB, "fast"))
                counts.append((len(rgb), len(fast)))
                best.append(match_boxes(one.boxes[~one.ignored], fast.boxes).best)
        n_rgb, n_fast = np.mean(counts, axis=0)
        mabo = metrics.mabo(np.concatenate(best), classes)
        click.echo(f"| {name} | {n_rgb:,.0f} | {n_fast:,.0f} | {mabo:.3f} |")


if __name__ == "__main__":
    main()

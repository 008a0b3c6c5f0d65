"""Histograms of how many boxes images have, and of the boxes' sizes and shapes."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from selsearch_cli._support.arrays import Array
from selsearch_cli.proposals import Proposals

FIRST = 100
_SIZE_EDGES = np.linspace(0, 16, 49)  # log2 of the longer side
_SHAPE_EDGES = np.linspace(-4.125, 4.125, 34)  # log2 of width / height; squares lie mid-bin


def draw_counts(axes: Axes, box_counts: Array) -> None:
    axes.stairs(*np.histogram(box_counts, 30, (0, box_counts.max() + 1)), fill=True)
    axes.set(xlabel="Boxes per image", ylabel="Images")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))


def size_and_shape_counts(sample: Iterable[Proposals]) -> tuple[Array, Array]:
    """Two (2, bins) histograms. Row 0 counts all boxes, and row 1 each image's first."""
    sizes, shapes = np.zeros((2, len(_SIZE_EDGES) - 1)), np.zeros((2, len(_SHAPE_EDGES) - 1))
    for found in sample:
        widths, heights = np.log2(found.xywh[:, 2:].T, dtype=np.float64)
        size, shape = np.maximum(widths, heights).clip(0, 16), (widths - heights).clip(-4, 4)
        for row, top in enumerate((None, FIRST)):
            sizes[row] += np.histogram(size[:top], _SIZE_EDGES)[0]
            shapes[row] += np.histogram(shape[:top], _SHAPE_EDGES)[0]
    return sizes, shapes


def draw_sizes(axes: Axes, counts: Array) -> None:
    """In the unit of `--object-size`."""
    _draw_shares(axes, counts, _SIZE_EDGES)
    used = np.flatnonzero(counts[0])
    low, high = int(_SIZE_EDGES[used[0]]), int(np.ceil(_SIZE_EDGES[used[-1] + 1]))
    powers = range(low, high + 1, 1 + (high - low) // 7)
    axes.set_xticks(powers, [f"{2**power:,}" for power in powers])
    axes.set(xlim=(low, high), xlabel="Longer side in pixels")


def draw_shapes(axes: Axes, counts: Array) -> None:
    _draw_shares(axes, counts, _SHAPE_EDGES)
    axes.set_xticks([-4, -2, 0, 2, 4], ["1:16", "1:4", "1:1", "4:1", "16:1"])
    axes.set(xlabel="Width to height")


def _draw_shares(axes: Axes, counts: Array, edges: Array) -> None:
    of_all, of_first = counts / counts.sum(axis=1, keepdims=True)
    axes.stairs(of_all, edges, fill=True, label="all")
    if counts[0].sum() > counts[1].sum():
        axes.stairs(of_first, edges, linewidth=2, label=f"each image's first {FIRST}")
        axes.legend(frameon=False, loc="upper center", ncols=2, borderpad=0)
    axes.set(ylabel="Share of boxes", ylim=(0, 1.2 * max(of_all.max(), of_first.max())))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))

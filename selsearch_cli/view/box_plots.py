"""Histograms of how many boxes images have, and of the boxes' sizes and shapes."""

from collections.abc import Iterable

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from selsearch_cli._support.arrays import Array
from selsearch_cli.proposals import Proposals

FIRST = 100
_SIZE_EDGES = np.linspace(-12, 0, 37)  # log2 of the side as a share of the image's
_SHAPE_EDGES = np.linspace(-4.125, 4.125, 34)  # log2 of width / height; squares lie mid-bin


def box_figure(box_counts: Array, sample: Iterable[Proposals]) -> Figure:
    """`box_counts` are those of all images; sizes and shapes are those of the `sample`."""
    sizes, shapes = np.zeros((2, len(_SIZE_EDGES) - 1)), np.zeros((2, len(_SHAPE_EDGES) - 1))
    for found in sample:
        widths, heights = found.xywh[:, 2:].T.astype(np.float64)
        size = np.log2(widths * heights / (found.width * found.height)).clip(-24) / 2
        shape = np.log2(widths / heights).clip(-4, 4)
        for row, top in enumerate((None, FIRST)):
            sizes[row] += np.histogram(size[:top], _SIZE_EDGES)[0]
            shapes[row] += np.histogram(shape[:top], _SHAPE_EDGES)[0]

    figure = Figure(figsize=(12, 3.2), dpi=110, layout="constrained")
    count_axes, size_axes, shape_axes = figure.subplots(1, 3)
    count_axes.stairs(*np.histogram(box_counts, 30, (0, box_counts.max() + 1)), fill=True)
    count_axes.set(xlabel="Boxes per image", ylabel="Images")
    count_axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    for axes, counts, edges in (
        (size_axes, sizes, _SIZE_EDGES),
        (shape_axes, shapes, _SHAPE_EDGES),
    ):
        shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
        axes.stairs(shares[0], edges, fill=True, label="all boxes")
        if box_counts.max() > FIRST:
            axes.stairs(shares[1], edges, linewidth=2, label=f"each image's first {FIRST}")
        axes.set(ylabel="Share of boxes")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    size_axes.set(xlabel="Size: √(box area / image area)")
    smallest = min(2 * (_SIZE_EDGES[sizes[0].astype(bool).argmax()] // 2), -6)
    powers = range(int(smallest), 1, 2)
    size_axes.set_xticks(powers, [f"1/{2**-power}" if power else "1" for power in powers])
    size_axes.set_xlim(smallest, 0)
    size_axes.set_ylim(top=1.3 * size_axes.get_ylim()[1])  # room for the legend
    size_axes.legend(frameon=False, loc="upper left")
    shape_axes.set(xlabel="Shape: width to height")
    shape_axes.set_xticks([-4, -2, 0, 2, 4], ["1:16", "1:4", "1:1", "4:1", "16:1"])
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure

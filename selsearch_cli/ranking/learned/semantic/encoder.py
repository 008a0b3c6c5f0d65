"""From patch features to those of boxes: a few trained convolutions, then RoIAlign.

Unlike in RoIAlign, the samples reach beyond the box, and are densest about its sides.
"""

from collections.abc import Mapping

import cv2
import numpy as np
import torch
from torch.nn import functional

from selsearch_cli._support.arrays import Array
from selsearch_cli.ranking.learned.evidence import N_MAPS
from selsearch_cli.ranking.learned.semantic.patches import CHANNELS, LAYERS, STEPS

_WIDE, _NARROW = 128, 32  # the channels for each patch, and for each quarter of one
_PLACES = torch.tensor([-0.25, -0.06, 0.06, 0.25, 0.5, 0.75, 0.94, 1.06, 1.25])  # in box units
_MIDDLE = slice(3, 6)  # of those places
N_SAMPLED = len(_PLACES) ** 2 * (_NARROW + 1)
_N_LIKENESSES = 4 * len(LAYERS)
# Each convolution's output channels, input channels and side.
_CONVOLUTIONS = {
    "patches": (_WIDE, len(LAYERS) * CHANNELS, 1),
    "likeness": (_WIDE, _N_LIKENESSES, 1),
    "context": (_WIDE, _WIDE, 3),
    "quarters": (4 * _NARROW, _WIDE, 1),
    "evidence": (_NARROW, 4 * N_MAPS, 1),
    "output": (_NARROW, _NARROW, 3),
}


def untrained_encoder(patches: Array, random: np.random.Generator) -> dict[str, Array]:
    """It standardises each channel as in these (n, channels) patch features, and is else random."""
    encoder = {"mean": patches.mean(axis=0) / STEPS, "spread": (patches.std(axis=0) + 1) / STEPS}
    for name, (outputs, inputs, side) in _CONVOLUTIONS.items():
        shape = outputs, inputs, side, side
        encoder[f"{name}_weights"] = random.normal(0, inputs**-0.5 / side, shape)
        encoder[f"{name}_biases"] = np.zeros(outputs)
    return {name: array.astype(np.float32) for name, array in encoder.items()}


def encode(
    encoder: Mapping[str, torch.Tensor], patches: Array, evidence: Array, kept: Array | None = None
) -> torch.Tensor:
    """A (1, channels, 2 × rows, 2 × columns) map, from `patch_features` and `evidence_maps`.

    `kept` is a factor for each channel of the patches, for dropout.
    """

    def convolve(name: str, maps: torch.Tensor) -> torch.Tensor:
        weights, biases = encoder[f"{name}_weights"], encoder[f"{name}_biases"]
        if weights.shape[2] > 1:
            return functional.conv2d(_channels_first(maps), weights, biases, padding=1)[0].movedim(
                0, 2
            )
        return functional.linear(maps, weights[..., 0, 0], biases)

    rows, columns = patches.shape[:2]
    values = torch.from_numpy(patches).float().div_(STEPS)
    hidden = convolve("likeness", _likeness(values))
    gain = (1 if kept is None else torch.from_numpy(kept)) / encoder["spread"]
    hidden = hidden + convolve("patches", values.sub_(encoder["mean"]).mul_(gain))
    hidden = hidden + convolve("context", functional.gelu(hidden))
    quarters = convolve("quarters", functional.gelu(hidden)).view(rows, columns, 2, 2, _NARROW)
    fine = quarters.transpose(1, 2).reshape(2 * rows, 2 * columns, _NARROW)
    fine = fine + convolve("evidence", _evidence_by_cell(evidence, 2 * rows, 2 * columns))
    return _channels_first(fine + convolve("output", functional.gelu(fine)))


def sample(encoded: torch.Tensor, boxes: Array) -> torch.Tensor:
    """(n, N_SAMPLED) features of (n, 4) boxes whose sides are shares of the map's width and height.

    They are the map at each place, and how like it is there to the box's middle.
    """
    near, far = (torch.from_numpy(boxes).float() * 2 - 1)[:, None].split(2, dim=2)
    x, y = (near + (far - near) * _PLACES[:, None]).unbind(2)
    places = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), dim=3)
    samples = functional.grid_sample(encoded, places.flatten(1, 2)[None], align_corners=False)
    samples = samples[0].unflatten(2, (len(_PLACES), len(_PLACES)))  # channel, box, row, column
    middle = samples[..., _MIDDLE, _MIDDLE].mean(dim=(2, 3), keepdim=True)
    likeness = (samples * middle).mean(dim=0)
    return torch.cat([samples.movedim(0, 3).flatten(1), likeness.flatten(1)], dim=1)


def _channels_first(maps: torch.Tensor) -> torch.Tensor:
    return maps[None].permute(0, 3, 1, 2)


def _likeness(values: torch.Tensor) -> torch.Tensor:
    """Each layer's cosine between a patch and its four neighbours, which falls at edges."""
    layers = values.unflatten(2, (len(LAYERS), CHANNELS))
    across = torch.linalg.vecdot(layers[:, 1:], layers[:, :-1]) / CHANNELS
    down = torch.linalg.vecdot(layers[1:], layers[:-1]) / CHANNELS
    sides = [functional.pad(across, (0, 0, first, 1 - first)) for first in (0, 1)]
    sides += [functional.pad(down, (0, 0, 0, 0, first, 1 - first)) for first in (0, 1)]
    return torch.cat(sides, dim=2) * 5 - 3.5


def _evidence_by_cell(evidence: Array, rows: int, columns: int) -> torch.Tensor:
    """(rows, columns, 4 × N_MAPS): the maps' means in each quarter of a cell."""
    size = 2 * columns, 2 * rows
    groups = np.split(evidence, N_MAPS // 4, axis=2)  # OpenCV averages four channels at most
    means = np.dstack([cv2.resize(group, size, interpolation=cv2.INTER_AREA) for group in groups])
    by_cell = means.reshape(rows, 2, columns, 2, N_MAPS).swapaxes(1, 2).reshape(rows, columns, -1)
    return torch.from_numpy(by_cell).float() / 64 - 1.5

"""The frozen backbone's features of an image's patches. A change here needs a new model format."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from selsearch_cli._support.arrays import Array
from selsearch_cli.ranking.learned.semantic.backbone import backbone_folder
from selsearch_cli.search.forest import Forest

LAYERS = (3, 6, 9, 12)
CHANNELS = 384  # of each layer
STEPS = 12  # A layer's normalised features reach about 10, and are kept as int8.
PHOTO_PATCHES = 432
_PATCH = 14  # pixels, as the backbone sees them
_TILE_PATCH, _SMALL_TILE_PATCH = 16, 8  # searched pixels
_WINDOW = 30  # Attention takes quadratic time, so it spans at most this many patches of a tile.
_MEAN = np.array([123.675, 116.28, 103.53], np.float32)  # of ImageNet
_SPREAD = np.array([58.395, 57.12, 57.375], np.float32)
_loading = threading.Lock()


def patch_features(forest: Forest) -> Array:
    """(rows, columns, layers × CHANNELS) int8, in steps of 1 / STEPS."""
    rows, columns = _grid(forest)
    shrinks = forest.rgb.shape[1] > columns * _PATCH
    method = cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC
    rgb = cv2.resize(forest.rgb, (columns * _PATCH, rows * _PATCH), interpolation=method)
    features = np.empty((rows, columns, len(LAYERS) * CHANNELS), np.int8)
    longest = _WINDOW if forest.is_tile else PHOTO_PATCHES
    with _loading:
        model = _load(backbone_folder(), precision())
    for (y0, y1), (x0, x1) in product(_parts(rows, longest), _parts(columns, longest)):
        window = rgb[y0 * _PATCH : y1 * _PATCH, x0 * _PATCH : x1 * _PATCH]
        features[y0:y1, x0:x1] = _features(model, window)
    return features


def precision() -> torch.dtype:
    """bfloat16 where the CPU has it. Elsewhere it is emulated, and far slower than float32."""
    has = torch.cpu.get_capabilities()
    return torch.bfloat16 if has.get("avx512_bf16") or has.get("amx_bf16") else torch.float32


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """More threads would sum in another order, and take cores that the caller did not give."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _grid(forest: Forest) -> tuple[int, int]:
    """A photo has the same number of patches at any size. Those of a tile have a fixed size."""
    height, width = forest.rgb.shape[:2]
    n_patches: float = PHOTO_PATCHES
    if forest.is_tile:
        area = width * height
        n_patches = max(area / _TILE_PATCH**2, min(area / _SMALL_TILE_PATCH**2, n_patches))
    columns = max(round(min(math.sqrt(n_patches * width / height), n_patches)), 1)
    return max(round(n_patches / columns), 1), columns


def _parts(length: int, longest: int) -> Iterator[tuple[int, int]]:
    n_parts = math.ceil(length / longest)
    return pairwise(length * i // n_parts for i in range(n_parts + 1))


@cache
def _load(folder: Path, dtype: torch.dtype) -> Any:
    from transformers import Dinov2WithRegistersModel
    from transformers.utils import logging

    shows_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        return Dinov2WithRegistersModel.from_pretrained(folder, use_safetensors=True).to(dtype)
    finally:
        if shows_bars:
            logging.enable_progress_bar()


def _features(model: Any, rgb: Array) -> Array:
    rows, columns = len(rgb) // _PATCH, rgb.shape[1] // _PATCH
    pixels = torch.from_numpy((rgb - _MEAN) / _SPREAD).permute(2, 0, 1)[None].to(model.dtype)
    with one_torch_thread(), torch.inference_mode():
        states = model(pixels, output_hidden_states=True).hidden_states
        # The class token and the registers come before the patches.
        tokens = torch.stack([states[layer][0, -rows * columns :] for layer in LAYERS], dim=1)
        steps = torch.nn.functional.layer_norm(tokens.float(), (CHANNELS,)) * STEPS
        return steps.round().clamp(-127, 127).to(torch.int8).reshape(rows, columns, -1).numpy()

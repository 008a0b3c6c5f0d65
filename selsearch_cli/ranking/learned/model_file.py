"""The model file of the learned order."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from selsearch_cli._support.files import change_stamp
from selsearch_cli._support.hdf5 import create_versioned, read_versioned, write_arrays
from selsearch_cli.ranking.learned.features import N_FEATURES
from selsearch_cli.ranking.learned.network import N_OUTPUTS, WEIGHT_STEPS, Network

KIND = "ranker model"
FORMAT_VERSION = 1


def save_ranker(path: Path, network: Network, config: str, trained_on: str) -> None:
    with create_versioned(path, KIND, FORMAT_VERSION) as file:
        file.attrs.update(config=config, trained_on=trained_on)
        for layer, values in enumerate(zip(network.weights, network.biases, strict=True)):
            for name, array in zip(("weights", "biases"), values, strict=True):
                steps = np.rint(array * WEIGHT_STEPS).astype(np.int16)
                write_arrays(file, {f"layers/{layer}/{name}": steps})


def load_ranker(path: Path) -> Network:
    """Read once for as long as the file stays the same."""
    return _read(path, change_stamp(path))


@lru_cache(4)
def _read(path: Path, _stamp: object) -> Network:
    with read_versioned(path, KIND, FORMAT_VERSION) as (file, _):
        layers = [file[f"layers/{layer}"] for layer in range(len(file["layers"]))]
        weights, biases = (
            tuple(layer[name][()] / np.float32(WEIGHT_STEPS) for layer in layers)
            for name in ("weights", "biases")
        )
        network = Network(weights, biases)
        network(np.zeros((1, N_FEATURES), np.int8)).reshape(N_OUTPUTS)
    return network

"""The model file of the learned and semantic orders."""

from functools import lru_cache
from pathlib import Path

import h5py
import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.files import change_stamp
from selsearch_cli._support.hdf5 import create_versioned, read_versioned, write_arrays
from selsearch_cli.config import Config
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.ranking.learned.features import N_FEATURES
from selsearch_cli.ranking.learned.network import N_OUTPUTS, WEIGHT_STEPS, Network
from selsearch_cli.ranking.learned.semantic import backbone

KIND = "ranker model"
FORMAT_VERSION = 2  # It adds the encoder, so a model without one is still written as format 1.


def save_ranker(path: Path, network: Network, config: str, trained_on: str) -> None:
    arrays = {f"encoder/{name}": array for name, array in network.encoder.items()}
    for layer, (weights, biases) in enumerate(zip(network.weights, network.biases, strict=True)):
        arrays |= {f"layers/{layer}/weights": weights, f"layers/{layer}/biases": biases}
    with create_versioned(path, KIND, FORMAT_VERSION if network.encoder else 1) as file:
        file.attrs.update(config=config, trained_on=trained_on)
        file.attrs.update(backbone.ATTRIBUTES if network.encoder else {})
        for key, array in arrays.items():
            write_arrays(file, {key: np.rint(array * WEIGHT_STEPS).astype(np.int16)})


def network_of(config: Config) -> Network:
    """The model of a config, which must be one for its order."""
    assert config.model_path
    network = load_ranker(config.model_path)
    if (rank := "semantic" if network.encoder else "learned") != config.rank:
        raise UsageError(
            f"{config.model_path} is a model for the {rank} order, not for the {config.rank} one. "
            f"Use it with --rank {rank}."
        )
    return network


def load_ranker(path: Path) -> Network:
    """Read once for as long as the file stays the same."""
    return _read(path, change_stamp(path))


@lru_cache(4)
def _read(path: Path, _stamp: object) -> Network:
    with read_versioned(path, KIND, FORMAT_VERSION) as (file, attributes):
        layers = [file[f"layers/{layer}"] for layer in range(len(file["layers"]))]
        weights, biases = (
            tuple(_values(layer[name]) for layer in layers) for name in ("weights", "biases")
        )
        network, n_inputs = Network(weights, biases), N_FEATURES
        if "backbone" in attributes:
            if not backbone.ATTRIBUTES.items() <= attributes.items():
                raise SelsearchError(f"{path} is for another backbone. Train it again.")
            encoder = {name: _values(steps) for name, steps in file["encoder"].items()}
            network, n_inputs = network._replace(encoder=encoder), len(weights[0])
        network(np.zeros((1, n_inputs), np.int8)).reshape(N_OUTPUTS)
    return network


def _values(steps: h5py.Dataset) -> Array:
    return steps[()] / np.float32(WEIGHT_STEPS)

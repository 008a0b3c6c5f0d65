"""Part models as HDF5 files. Each field with a shape in its annotation is a dataset."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_type_hints

import h5py
import numpy as np

from selsearch_cli._support.hdf5 import create_versioned, read_versioned, write_arrays
from selsearch_cli.parts.appearance import APPEARANCES
from selsearch_cli.parts.features import DESCRIPTOR_LENGTH
from selsearch_cli.parts.inference import Layout
from selsearch_cli.parts.model import PartModel, Recipe

KIND = "part model"
FORMAT_VERSION = 1
_MOST_VALUES = 1_000_000  # of one dataset; a model's largest has 10,000


def save_model(path: Path, model: PartModel) -> None:
    with create_versioned(path, KIND, FORMAT_VERSION) as file:
        file.attrs.update(model.recipe._asdict())
        for group, one in ("", model), ("layout", model.layout), ("appearance", model.appearance):
            for name, _ in _arrays_of(type(one)):
                write_arrays(file, {f"{group}/{name}": getattr(one, name)})


def load_model(path: Path) -> PartModel:
    with read_versioned(path, KIND, FORMAT_VERSION) as (file, attrs):
        lengths = {"2": 2, "D": DESCRIPTOR_LENGTH}
        recipe = Recipe(attrs["appearance"], attrs["inference"], int(attrs["seed"]))
        kind = APPEARANCES[recipe.appearance]
        layout = Layout(**_read(file["layout"], Layout, lengths))
        appearance = kind(**_read(file["appearance"], kind, lengths))
        return PartModel(recipe, layout, appearance, **_read(file, PartModel, lengths))


def _arrays_of(kind: type) -> Iterator[tuple[str, str]]:
    """The names of a class's stored fields, each with a letter for each of its axes."""
    for name, hint in get_type_hints(kind, include_extras=True).items():
        for axes in getattr(hint, "__metadata__", ()):
            yield name, axes


def _read(group: h5py.Group, kind: type, lengths: dict[str, int]) -> dict[str, Any]:
    """The stored fields. Kernels trust shapes, so axes of one letter must have one length."""
    values = {}
    for name, axes in _arrays_of(kind):
        dataset = group[name]
        shape = tuple(map(lengths.setdefault, axes, dataset.shape))
        if dataset.ndim != len(axes) or dataset.shape != shape or dataset.size > _MOST_VALUES:
            raise ValueError(f"{dataset.name} has the shape {dataset.shape}")
        values[name] = dataset[()]
        if not np.isfinite(values[name]).all():
            raise ValueError(f"{dataset.name} is not finite")
    return values

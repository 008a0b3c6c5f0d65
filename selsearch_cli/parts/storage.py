"""Dataclasses as HDF5 groups. Each field with a shape in its annotation is a dataset."""

from collections.abc import Iterator
from typing import Any, get_type_hints

import h5py
import numpy as np

from selsearch_cli._support.hdf5 import write_arrays

_MOST_VALUES = 1_000_000  # of one dataset; a model's largest has 13,000


def write_fields(file: h5py.File, group: str, holder: object) -> None:
    names = (name for name, _ in _arrays_of(type(holder)))
    write_arrays(file, {f"{group}/{name}": getattr(holder, name) for name in names})


def read_fields(group: h5py.Group, kind: type, lengths: dict[str, int]) -> dict[str, Any]:
    """The stored fields. Kernels trust shapes, so axes of one letter must have one length."""
    values = {}
    for name, axes in _arrays_of(kind):
        dataset = group[name]
        shape = tuple(map(lengths.setdefault, axes, dataset.shape, strict=False))
        if dataset.ndim != len(axes) or dataset.shape != shape or dataset.size > _MOST_VALUES:
            raise ValueError(f"{dataset.name} has the shape {dataset.shape}")
        values[name] = dataset[()]
        if not np.isfinite(values[name]).all():
            raise ValueError(f"{dataset.name} is not finite")
    return values


def _arrays_of(kind: type) -> Iterator[tuple[str, str]]:
    """The names of a class's stored fields, each with a letter for each of its axes."""
    for name, hint in get_type_hints(kind, include_extras=True).items():
        for axes in getattr(hint, "__metadata__", ()):
            yield name, axes

"""Label maps as a list of surprises: the pixels that their neighbours do not predict.

docs/file-format.md states the code. Stored files depend on it, so it must never change.
"""

from typing import Any

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step

# An event is one byte: its kind, then five bits that count the predicted pixels before it.
GAP_BITS = 5
GAPS = 1 << GAP_BITS
N_GUESSES = 6
SPELT = 6
SKIP = 7


def encode_labels(labels: Array) -> tuple[Array, Array]:
    """The uint8 events and the uint32 spelt labels of an (h, w) map."""
    return _encode(np.require(labels, np.int32, ["C", "W"]).ravel(), labels.shape[1])


def decode_labels(events: Array, spelt: Array, height: int, width: int) -> Array:
    labels = _decode(events.astype(np.uint8), spelt.astype(np.int32), height * width, width)
    return labels.reshape(height, width)


@step
def _back(labels: Array, i: Any, distance: Any) -> Any:
    """The label `distance` pixels earlier in the scan; 0 before its start."""
    return labels[np.uint64(i - distance)] if 0 < distance <= i else np.int32(0)


@step
def _predict(left: Any, up: Any, up_left: Any) -> Any:
    return up if left == up_left else left


@step
def _predict_at(labels: Array, i: Any, width: Any) -> Any:
    return _predict(_back(labels, i, 1), _back(labels, i, width), _back(labels, i, width + 1))


@step
def _guess(labels: Array, i: Any, width: Any, kind: Any) -> Any:
    distances = (1, width - 1, width, width + 1, width - 2, width - 3)
    return _back(labels, i, distances[kind])


@kernel
def _encode(labels: Array, width: int) -> tuple[Array, Array]:
    n = len(labels)
    missed = np.zeros((n + 7) // 8 * 8, np.uint8)
    start = min(n, width + 1)
    for i in range(start):
        missed[i] = labels[i] != _predict_at(labels, i, width)
    # Views in place of offsets, so that this loop vectorises.
    here, left, up, rest = labels[start:], labels[start - 1 :], labels[1:], missed[start:]
    for i in range(n - start):
        rest[i] = here[i] != _predict(left[i], up[i], labels[i])

    places = np.empty(n + 1, np.uint32)
    n_places = np.uint64(0)
    for i in range(n):
        places[n_places] = i
        n_places += np.uint64(missed[i])

    events = np.empty(np.int64(n_places) + n // GAPS, np.uint8)
    spelt = np.empty(n_places, np.uint32)
    n_events = n_spelt = done = fresh = 0
    for place in places[:n_places]:
        i = np.int64(place)  # type: ignore[assignment]
        gap = i - done
        while gap >= GAPS:
            skipped = min(gap // GAPS, GAPS)
            events[n_events] = SKIP << GAP_BITS | skipped - 1
            n_events += 1
            gap -= skipped * GAPS
        label, kind = labels[place], SPELT
        for guess in range(N_GUESSES - 1, -1, -1):
            kind = guess if _guess(labels, i, width, guess) == label else kind
        events[n_events] = kind << GAP_BITS | gap
        spelt[n_spelt] = fresh + 1 - label
        n_events += 1
        n_spelt += kind == SPELT
        fresh, done = max(fresh, label), i + 1
    return events[:n_events], spelt[:n_spelt]


@kernel
def _decode(events: Array, spelt: Array, n: int, width: int) -> Array:
    labels = np.empty(n, np.int32)
    n_spelt = done = fresh = 0
    for event in events:
        kind, gap = event >> GAP_BITS, np.int64(event & GAPS - 1)
        end: Any = done + ((gap + 1) * GAPS if kind == SKIP else gap)
        if end >= n or (kind == SPELT and n_spelt == len(spelt)):
            raise ValueError("the events do not fit the label map")
        for i in range(done, end):
            labels[i] = _predict_at(labels, i, width)
        done = end
        if kind == SKIP:
            continue
        if kind == SPELT:
            labels[done] = fresh + 1 - spelt[n_spelt]
            n_spelt += 1
        else:
            labels[done] = _guess(labels, done, width, kind)
        fresh, done = max(fresh, labels[done]), done + 1
    for i in range(done, n):
        labels[i] = _predict_at(labels, i, width)
    return labels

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
SPELT = 6  # the kinds below this one copy a neighbour
SKIP = 7


def encode_labels(labels: Array) -> tuple[Array, Array]:
    """The uint8 events and the uint32 spelt labels of an (h, w) map."""
    return _encode(np.require(labels, np.int32, ["C", "W"]).ravel(), labels.shape[1])


def decode_labels(events: Array, spelt: Array, height: int, width: int) -> tuple[Array, int]:
    """An (h, w) int32 map, and one more than its highest label. Wrong lists raise a ValueError."""
    # Zeros before the map stand for the places before its start, so the kernel need not test.
    margin = width + 1
    padded = np.empty(margin + height * width, np.int32)
    padded[:margin] = 0
    highest = _decode(events.astype(np.uint8), spelt.astype(np.uint32), padded, width)
    if highest < 0:
        raise ValueError("the events do not fit the label map")
    return padded[margin:].reshape(height, width), highest + 1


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
def _distances(width: Any) -> Any:
    """How far back each kind of event finds its label."""
    return 1, width - 1, width, width + 1, width - 2, width - 3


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
        for copied in range(SPELT - 1, -1, -1):
            kind = copied if _back(labels, i, _distances(width)[copied]) == label else kind
        events[n_events] = kind << GAP_BITS | gap
        spelt[n_spelt] = fresh + 1 - label
        n_events += 1
        n_spelt += kind == SPELT
        fresh, done = max(fresh, label), i + 1
    return events[:n_events], spelt[:n_spelt]


@step
def _fill_predicted(labels: Array, first: Any, end: Any, width: Any) -> None:
    left, up_left = labels[np.uint64(first - 1)], labels[np.uint64(first - width - 1)]
    for i in range(first, end):
        up = labels[np.uint64(i - width)]
        left = labels[np.uint64(i)] = _predict(left, up, up_left)
        up_left = up


@kernel
def _decode(events: Array, spelt: Array, labels: Array, width: int) -> int:
    """Fill `labels` after its first `width + 1` zeros. Returns the highest label, or -1."""
    distances = np.array(_distances(width))
    done, n_spelt, fresh = width + 1, 0, 0
    for event in events:
        kind, gap = event >> GAP_BITS, np.int64(event & GAPS - 1)
        end: Any = done + ((gap + 1) * GAPS if kind == SKIP else gap)
        if end >= len(labels):
            return -1
        _fill_predicted(labels, done, end, width)
        if kind < SPELT:
            distance = distances[kind]
            labels[np.uint64(end)] = labels[np.uint64(end - distance)] if distance > 0 else 0
        elif kind == SPELT:
            if n_spelt == len(spelt) or spelt[n_spelt] > fresh + 1:
                return -1
            labels[end] = fresh + 1 - spelt[n_spelt]
            n_spelt, fresh = n_spelt + 1, max(fresh, labels[end])
        done = end + (kind != SKIP)
    _fill_predicted(labels, done, len(labels), width)
    return fresh

"""An SVM with the histogram-intersection kernel, trained with no Gram matrix.

The decision function is a sum of one function for each dimension: f_d(x) is the sum over examples
of alpha × label × min(x, their value). Maji, Berg and Malik (2008) tabulate each f_d at a few knots
and interpolate between them. Here that table is also the solver's state: dual coordinate descent
(Hsieh et al. 2008) reads one example's score from it and adds that example's change to it, both in
time proportional to the example's non-zeros.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.batches import batches
from selsearch_cli._support.jit import float_kernel
from selsearch_cli._support.lowlevel import element_address, prefetch, raw

# A value's code is the top bits of its float32: exact to 7 digits of binary, and a small index.
CODE_SHIFT = 17
_N_CODES = (int(np.float32(1).view(np.uint32)) >> CODE_SHIFT) + 1
_BATCH = 8  # examples made at a time, so that they stay in the cache
_RUN = 8  # knots updated at once
_AHEAD = 16  # non-zeros between asking the cache for a row of the table and reading it


class Rows(NamedTuple):
    """Sparse examples with values up to 1. Example i owns `starts[i]:starts[i + 1]`.

    A dimension may occur twice in an example: the two values then share a function.
    """

    starts: Array  # int64
    dimensions: Array  # uint32
    codes: Array  # uint16


class Knots(NamedTuple):
    """By code: f(value) = weights[0] × f(knot[lower]) + weights[1] × f(knot[lower + 1]).

    f is 0 at 0 and flat beyond the last knot.
    """

    lower: Array  # (n_codes,) uint32
    weights: Array  # (n_codes, 2) float32
    minima: Array  # (n_codes, n_knots) float32: min(value, knot)

    @classmethod
    def at(cls, knots: Sequence[float]) -> Knots:
        values = (np.arange(_N_CODES, dtype=np.uint32) << CODE_SHIFT).view(np.float32)
        hats = np.stack(
            [np.interp(values, [0, *knots], [0, *hat]) for hat in np.eye(len(knots))], 1
        )
        lower = (np.searchsorted(knots, values) - 1).clip(0, len(knots) - 2)
        weights = np.take_along_axis(hats, lower[:, None] + [0, 1], axis=1)
        minima = np.minimum.outer(values, knots)
        return cls(lower.astype(np.uint32), weights.astype(np.float32), minima.astype(np.float32))


class Solution(NamedTuple):
    table: Array  # (n_dimensions, n_knots) float32: each f_d at the knots
    bias: float
    alphas: Array  # (n_examples,) float64


def solve(
    rows: Callable[[Array], Rows],
    labels: Array,
    n_dimensions: int,
    knots: Knots,
    cost: float,
    rng: np.random.Generator,
    alphas: Array | None = None,
    bias: float = 0,
    tolerance: float = 0.25,
    max_sweeps: int = 1000,
) -> Solution:
    """Minimise ‖f‖² / 2 + cost × Σ hinge loss, with a free bias, from an earlier solution or zero.

    `rows` makes the examples with the given indices, again at every visit, so none is kept in
    memory. `labels` are ±1.0. The solver stops when no score is further than `tolerance` from where
    the optimality conditions put it, or after `max_sweeps` passes over the examples.
    """
    alphas = np.zeros(len(labels)) if alphas is None else alphas.copy()
    # A row is updated in whole runs, which add zeros to the rows after it.
    n_knots = knots.minima.shape[1]
    table = np.zeros((n_dimensions + _RUN, n_knots), np.float32)
    minima = np.pad(knots.minima, ((0, 0), (0, -n_knots % _RUN)))
    if not len(labels):
        return Solution(table[:-_RUN], -1, alphas)
    for batch in batches(np.flatnonzero(alphas), _BATCH):
        _add_examples(table, *rows(batch), minima, alphas[batch] * labels[batch])

    # The bias is a constant feature of this weight. Moving its zero after each sweep (the method of
    # multipliers) frees it from the regulariser.
    first = rows(np.arange(min(len(labels), _BATCH)))
    stiffness = 0.1 * float(knots.minima[first.codes, -1].sum()) / (len(first.starts) - 1)
    slopes = np.zeros(len(labels))  # of the dual objective: label × score − 1, at the last visit
    active = everything = np.arange(len(labels))
    imbalance = 0.0
    for _ in range(max_sweeps):
        worst, bias = 0.0, bias + imbalance
        for batch in batches(rng.permutation(active), _BATCH):
            bias, violation = _descend(
                table, *rows(batch), knots.lower, knots.weights, minima, batch, labels, alphas,
                slopes, bias, stiffness, cost,
            )  # fmt: skip
            worst = max(worst, violation)
        imbalance = stiffness * float(alphas @ labels)
        if max(worst, abs(imbalance)) > tolerance:
            # Examples well beyond the margin are left out until the last check.
            active = active[(alphas[active] > 0) | (slopes[active] < worst / 4)]
        elif len(active) < len(labels):
            active, imbalance = everything, 0.0
        else:
            break
    return Solution(table[:-_RUN], bias, alphas)


@intrinsic  # type: ignore[untyped-decorator]
def _add_run(typing: Any, target: Any, start: Any, source: Any, first: Any, by: Any) -> Any:
    """`target[start:][:_RUN] += by * source[first:][:_RUN]` on `raw` pointers, as one vector."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        floats = ir.VectorType(ir.FloatType(), _RUN)

        def run(place: int) -> Any:
            kind, pointer, index = signature.args[place], values[place], values[place + 1]
            address = element_address(context, builder, kind, pointer, index, _RUN)
            return builder.bitcast(address, floats.as_pointer())

        factor = builder.insert_element(floats(None), values[-1], ir.IntType(32)(0))
        factor = builder.shuffle_vector(factor, factor, ir.VectorType(ir.IntType(32), _RUN)(None))
        changed, change = run(0), builder.fmul(builder.load(run(2), align=4), factor)
        builder.store(builder.fadd(builder.load(changed, align=4), change), changed, align=4)

    return types.void(target, types.int64, source, types.int64, types.float32), generate


@float_kernel
def _add_example(table: Array, dimensions: Array, codes: Array, minima: Array, by: float) -> None:
    n_knots, padded = table.shape[1], minima.shape[1]
    for knot in range(0, n_knots, _RUN):
        for i in range(len(codes)):
            start, first = dimensions[i] * n_knots + knot, codes[i] * padded + knot
            _add_run(raw(table), start, raw(minima), first, np.float32(by))


@float_kernel
def _add_examples(
    table: Array, starts: Array, dimensions: Array, codes: Array, minima: Array, factors: Array
) -> None:
    for row in range(len(factors)):
        own = slice(starts[row], starts[row + 1])
        _add_example(table, dimensions[own], codes[own], minima, factors[row])


@float_kernel
def _descend(
    table: Array,
    starts: Array,
    dimensions: Array,
    codes: Array,
    lower: Array,
    weights: Array,
    minima: Array,
    examples: Array,
    labels: Array,
    alphas: Array,
    slopes: Array,
    bias: float,
    stiffness: float,
    cost: float,
) -> tuple[float, float]:
    """Optimise each example's alpha in turn. Returns the new bias and the largest violation."""
    worst = 0.0
    for row, example in enumerate(examples):
        own = slice(starts[row], starts[row + 1])
        own_dimensions, own_codes = dimensions[own], codes[own]
        score = self_similarity = np.float32(0)
        for i in range(len(own_codes)):
            later = own_dimensions[np.uint64(min(i + _AHEAD, len(own_codes) - 1))]
            prefetch(raw(table), later * table.shape[1])
            dimension, code = own_dimensions[i], own_codes[i]
            knot, next_knot = lower[code], lower[code] + np.uint32(1)
            score += weights[code, 0] * table[dimension, knot]
            score += weights[code, 1] * table[dimension, next_knot]
            self_similarity += minima[code, next_knot]
        slope = slopes[example] = labels[example] * (score + bias) - 1
        # Shared functions can double the true curvature, which a step still survives.
        alpha = min(max(alphas[example] - slope / (self_similarity + stiffness), 0.0), cost)
        change = (alpha - alphas[example]) * labels[example]
        if change != 0:
            worst = max(worst, abs(change) * (self_similarity + stiffness))
            alphas[example] = alpha
            bias += stiffness * change
            _add_example(table, own_dimensions, own_codes, minima, change)
    return bias, worst

"""The greedy choice of strategies (section 5.1.3), under budgets of boxes and of time.

This is budgeted maximum coverage by the cost-benefit greedy algorithm, with two differences.
Strategies share work, so those of one segmentation can be added together. And the two budgets
become one cost through prices, which act as Lagrange multipliers.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.evaluation.metrics import AR_THRESHOLDS
from selsearch_cli.search.graph_search import segmentation_of
from selsearch_cli.tuning.measurements import Measurements

# Cheap strategies win the first picks, and later ones make many of them needless. So the choice
# grows past the budget by each of these factors in turn, and is pruned back to it.
_OVERSHOOTS = (1.6, 1.5, 1.4, 1.4, 1.3, 1.3, 1.2, 1.2, 1.1, 1.1)
_SHORTLIST = 24  # Each step tries the strategies of this many segmentations together.
_EPSILON = 1e-9


class Budget(NamedTuple):
    """Limits on the means per image. Infinity stands for no limit."""

    boxes: float
    milliseconds: float


def select(measured: Measurements, objective: str, budget: Budget) -> list[int]:
    """Indices of the strategies that together give most "mabo" or "ar"."""
    coverage, limits = _Coverage(measured, objective), np.array(budget)
    prices = 1 / limits
    chosen = best = coverage.grow([], prices, limits)
    for overshoot in _OVERSHOOTS:
        chosen = coverage.prune(coverage.grow(chosen, prices, limits * overshoot), prices, limits)
        # Whichever of boxes and time has run out gets a higher price.
        prices = prices * np.maximum(coverage.cost(chosen) / limits, 0.5) ** 2
        prices /= max(prices[np.isfinite(limits)] @ limits[np.isfinite(limits)], _EPSILON)
        best = max(best, coverage.grow(chosen, prices, limits), key=coverage.score)
    return best


class _Coverage:
    """What sets of strategies find and cost. Costs and prices are pairs: boxes, milliseconds."""

    def __init__(self, measured: Measurements, objective: str) -> None:
        self.measured = measured
        _, members, counts = np.unique(measured.classes, return_inverse=True, return_counts=True)
        # Both objectives are a weighted sum over objects of a rising function of the best overlap.
        if objective == "mabo":
            self.values, weights = measured.best, 1 / counts[members]
        else:
            passed = np.searchsorted(AR_THRESHOLDS, measured.best, "right")
            self.values, weights = passed.astype(np.float32), np.ones(len(members))
        self.weights = (weights / weights.sum()).astype(np.float32)
        indices = range(len(measured.strategies))
        by_segmentation = groupby(indices, lambda i: segmentation_of(measured.strategies[i]))
        self.groups = [list(group) for _, group in by_segmentation]
        self.boxes_of = np.split(measured.proposes.indices, measured.proposes.indptr[1:-1])

    def score(self, chosen: list[int]) -> float:
        return float(self._best_values(chosen) @ self.weights)

    def cost(self, chosen: list[int]) -> Array:
        n_boxes = np.count_nonzero(self._proposers(chosen))
        return np.array([n_boxes * self.measured.box_share, self._milliseconds(chosen)])

    def grow(self, chosen: list[int], prices: Array, limits: Array) -> list[int]:
        """Add what finds most per cost, until nothing useful fits the limits."""
        while options := list(self._additions(chosen, prices, limits)):
            chosen = chosen + max(options)[1]
        return chosen

    def prune(self, chosen: list[int], prices: Array, limits: Array) -> list[int]:
        """Drop the strategy or segmentation that finds least per cost, until within limits."""
        while ((cost := self.cost(chosen)) > limits).any():
            proposers, score, options = self._proposers(chosen), self.score(chosen), []
            groups = ([i for i in group if i in chosen] for group in self.groups)
            for dropped in [[i] for i in chosen] + [one for one in groups if len(one) > 1]:
                rest = [i for i in chosen if i not in dropped]
                boxes = np.concatenate([self.boxes_of[i] for i in dropped])
                freed = np.count_nonzero(proposers[boxes] == 1) * self.measured.box_share
                saved = prices @ (freed, cost[1] - self._milliseconds(rest))
                options.append(((score - self.score(rest)) / (saved + _EPSILON), rest))
            chosen = min(options)[1]
        return chosen

    def _additions(
        self, chosen: list[int], prices: Array, limits: Array
    ) -> Iterator[tuple[float, list[int]]]:
        """Sets of strategies of one segmentation that fit the limits, with their gain per cost.

        One by one, no strategy would pay for a new segmentation that several could share.
        """
        measured, current, score = self.measured, self._best_values(chosen), self.score(chosen)
        remaining = limits - self.cost(chosen)
        is_new = (self._proposers(chosen) == 0).astype(np.float32)
        extra_time = measured.milliseconds * ~measured.needs[chosen].any(axis=0)
        costs = np.c_[measured.proposes @ is_new * measured.box_share, measured.needs @ extra_time]
        gains = np.maximum(self.values - current, 0) @ self.weights
        useful = (gains > 1e-6) & (costs <= remaining).all(axis=1)
        ratios = gains / (costs @ prices + _EPSILON)

        def best_ratio(group: list[int]) -> float:
            least_cost = costs[group, 0].sum(), costs[group, 1].max()
            return gains[group].sum() / (prices @ least_cost + _EPSILON)

        groups = [fit for group in self.groups if (fit := [i for i in group if useful[i]])]
        for group in sorted(groups, key=best_ratio)[-_SHORTLIST:]:
            bundle: list[int] = []
            for i in sorted(group, key=lambda i: -ratios[i]):
                bundle = [*bundle, i]
                cost = np.array(
                    [costs[bundle, 0].sum(), measured.needs[bundle].any(0) @ extra_time]
                )
                if (cost <= remaining).all():
                    gain = np.maximum(self._best_values(bundle), current) @ self.weights - score
                    yield float(gain / (cost @ prices + _EPSILON)), bundle

    def _best_values(self, chosen: list[int]) -> Array:
        return self.values[chosen].max(axis=0, initial=0)

    def _proposers(self, chosen: list[int]) -> Array:
        """For each box, how many of the chosen strategies propose it."""
        proposes = self.measured.proposes
        return np.bincount(proposes[chosen].indices, minlength=proposes.shape[1])

    def _milliseconds(self, chosen: list[int]) -> float:
        return float(self.measured.needs[chosen].any(axis=0) @ self.measured.milliseconds)

"""The greedy choice of strategies (section 5.1.3), under budgets of boxes and of time."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.evaluation.metrics import AR_THRESHOLDS
from selsearch_cli.search.forest import segmentation_of
from selsearch_cli.tuning.measurements import Candidates

# Cheap strategies win the first picks, and later ones make many of them needless. So the choice
# grows past the budget by each of these factors in turn, and is cut back to it.
_OVERSHOOTS = (1.6, 1.5, 1.4, 1.4, 1.3, 1.3, 1.2, 1.2, 1.1, 1.1)
_SHORTLIST = 24  # segmentations whose strategies are tried together at each step
_TINY = 1e-9


class Budget(NamedTuple):
    """Means an image; infinity is no limit."""

    boxes: float
    milliseconds: float


def select(candidates: Candidates, objective: str, budget: Budget) -> list[int]:
    """Indices of the strategies that together give most "mabo" or "ar"."""
    market, limits = _Market(candidates, objective), np.array(budget)
    prices = 1 / limits
    chosen = best = market.grown([], prices, limits)
    for overshoot in _OVERSHOOTS:
        chosen = market.cut(market.grown(chosen, prices, limits * overshoot), prices, limits)
        # Whichever of boxes and time has run out becomes dearer.
        prices = prices * np.maximum(market.cost(chosen) / limits, 0.5) ** 2
        prices /= max(prices[np.isfinite(limits)] @ limits[np.isfinite(limits)], _TINY)
        best = max(best, market.grown(chosen, prices, limits), key=market.score)
    return best


class _Market:
    """What sets of strategies find and cost. Costs and prices are pairs: boxes, milliseconds."""

    def __init__(self, candidates: Candidates, objective: str) -> None:
        self.candidates = candidates
        _, members, counts = np.unique(candidates.classes, return_inverse=True, return_counts=True)
        # Both objectives are a weighted sum over objects of a rising function of the best overlap.
        if objective == "mabo":
            self.values, weights = candidates.best, 1 / counts[members]
        else:
            passed = np.searchsorted(AR_THRESHOLDS, candidates.best, "right")
            self.values, weights = passed.astype(np.float32), np.ones(len(members))
        self.weights = (weights / weights.sum()).astype(np.float32)
        indices = range(len(candidates.strategies))
        by_segmentation = groupby(indices, lambda i: segmentation_of(candidates.strategies[i]))
        self.families = [list(family) for _, family in by_segmentation]
        self.boxes_of = np.split(candidates.proposes.indices, candidates.proposes.indptr[1:-1])

    def score(self, chosen: list[int]) -> float:
        return float(self._found(chosen) @ self.weights)

    def cost(self, chosen: list[int]) -> Array:
        n_boxes = np.count_nonzero(self._proposers(chosen))
        return np.array([n_boxes * self.candidates.box_share, self._milliseconds(chosen)])

    def grown(self, chosen: list[int], prices: Array, limits: Array) -> list[int]:
        while offers := list(self._offers(chosen, prices, limits)):
            chosen = chosen + max(offers)[1]
        return chosen

    def cut(self, chosen: list[int], prices: Array, limits: Array) -> list[int]:
        """Drop the strategy or segmentation that finds least for its price, until within limits."""
        while ((cost := self.cost(chosen)) > limits).any():
            proposers, score, options = self._proposers(chosen), self.score(chosen), []
            families = ([i for i in family if i in chosen] for family in self.families)
            for dropped in [[i] for i in chosen] + [one for one in families if len(one) > 1]:
                rest = [i for i in chosen if i not in dropped]
                boxes = np.concatenate([self.boxes_of[i] for i in dropped])
                freed = np.count_nonzero(proposers[boxes] == 1) * self.candidates.box_share
                saved = prices @ (freed, cost[1] - self._milliseconds(rest))
                options.append(((score - self.score(rest)) / (saved + _TINY), rest))
            chosen = min(options)[1]
        return chosen

    def _offers(
        self, chosen: list[int], prices: Array, limits: Array
    ) -> Iterator[tuple[float, list[int]]]:
        """The gain for the price of the best few strategies of a segmentation, that fit.

        One by one, no strategy would pay for a new segmentation that several could share.
        """
        candidates, found, score = self.candidates, self._found(chosen), self.score(chosen)
        room = limits - self.cost(chosen)
        is_new = (self._proposers(chosen) == 0).astype(np.float32)
        unpaid = candidates.milliseconds * ~candidates.needs[chosen].any(axis=0)
        costs = np.c_[
            candidates.proposes @ is_new * candidates.box_share, candidates.needs @ unpaid
        ]
        gains = np.maximum(self.values - found, 0) @ self.weights
        useful = (gains > 1e-6) & (costs <= room).all(axis=1)
        merits = gains / (costs @ prices + _TINY)

        def promise(family: list[int]) -> float:
            least_cost = costs[family, 0].sum(), costs[family, 1].max()
            return gains[family].sum() / (prices @ least_cost + _TINY)

        families = [fit for family in self.families if (fit := [i for i in family if useful[i]])]
        for family in sorted(families, key=promise)[-_SHORTLIST:]:
            bundle: list[int] = []
            for i in sorted(family, key=lambda i: -merits[i]):
                bundle = [*bundle, i]
                cost = np.array([costs[bundle, 0].sum(), candidates.needs[bundle].any(0) @ unpaid])
                if (cost <= room).all():
                    gain = np.maximum(self._found(bundle), found) @ self.weights - score
                    yield float(gain / (cost @ prices + _TINY)), bundle

    def _found(self, chosen: list[int]) -> Array:
        return self.values[chosen].max(axis=0, initial=0)

    def _proposers(self, chosen: list[int]) -> Array:
        """For each box, how many of the chosen strategies propose it."""
        proposes = self.candidates.proposes
        return np.bincount(proposes[chosen].indices, minlength=proposes.shape[1])

    def _milliseconds(self, chosen: list[int]) -> float:
        return float(self.candidates.needs[chosen].any(axis=0) @ self.candidates.milliseconds)

"""`tune`: from a grid of candidates and annotated images to a config."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from selsearch_cli.annotations.base import Dataset
from selsearch_cli.annotations.examples import Example
from selsearch_cli.config import PRESETS, Config, Group, Strategy
from selsearch_cli.errors import SelsearchError
from selsearch_cli.evaluation.trial import try_config
from selsearch_cli.search.forest import segmentation_of
from selsearch_cli.tuning.measurements import Measurements
from selsearch_cli.tuning.selection import Budget, select

DEFAULT_GRID = PRESETS / "tuning" / "grid.yaml"
_CHECKED_IMAGES = 100
_MOST_ROUNDS = 4


def tune(
    grid: Config,
    candidates: Measurements,
    examples: Sequence[Example],
    dataset: Dataset,
    objective: str,
    budget: Budget,
    jobs: int | None,
) -> Config:
    """The candidates' costs leave out ranking, so each choice is tried, and shrunk if too dear."""
    planned = budget
    for _ in range(_MOST_ROUNDS):
        chosen = select(candidates, objective, planned)
        if not chosen:
            raise SelsearchError(
                "No candidate finds anything within the budget. "
                "Raise --max-boxes or --max-ms, or lower the grid's min_side."
            )
        config = replace(grid, strategies=as_groups(candidates.strategies[i] for i in chosen))
        if budget.milliseconds == math.inf:
            break
        taken = try_config(config, examples[:_CHECKED_IMAGES], dataset, jobs).milliseconds
        if taken <= budget.milliseconds:
            break
        modelled = candidates.milliseconds[candidates.needs[chosen].any(axis=0)].sum()
        planned = planned._replace(milliseconds=0.98 * modelled * budget.milliseconds / taken)
    return config


def as_groups(strategies: Iterable[Strategy]) -> tuple[Group, ...]:
    """A group for each segmentation."""
    groups = []
    for _, grouped in groupby(sorted(strategies), segmentation_of):
        first, *others = grouped
        groups.append(
            Group(
                colour_spaces=(first.colour_space,),
                similarities=tuple(one.similarity for one in (first, *others)),
                k=(first.k,),
                scale=(first.scale,),
                sigma=(first.sigma,),
                neighbours=(first.neighbours,),
                min_region=(first.min_region,),
            )
        )
    return tuple(groups)

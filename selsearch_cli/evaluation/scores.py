"""Each object's best overlaps, and what they add up to."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.omissions import LeftOut
from selsearch_cli.evaluation import metrics
from selsearch_cli.evaluation.matches import HIT, IGNORED, REPEAT
from selsearch_cli.evaluation.sizes import SizeAdvice

SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO's


@dataclass(frozen=True, eq=False)
class Scores:
    """The images that were scored, and their n objects.

    `counts` are rising numbers of boxes, of which `reported` go into the summary. `outcomes`,
    (len(counts) + 1, 4), says how many of each image's first boxes, and in the last row of all
    boxes, had each outcome of `matches`.
    By image: `names` as stored, `indices` in the annotations, `n_boxes`, and `n_proposals`, which
    counts boxes or regions, whichever were scored.
    By object: `image` (a position in `names`), `classes`, `areas`, `boxes` (n, 4), `best` (its
    best overlap), `best_of_first` (n, len(counts)), the same among the first boxes, and
    `best_boxes` (n, 4), which is zero where no box touches it and when regions were scored.
    There is no `size_advice` for selected boxes, another program's, or a pool of several configs.
    """

    label: str
    regions: bool
    protocol: str
    counts: list[int]
    reported: list[int]
    outcomes: Array
    left_out: LeftOut
    n_failed: int
    n_unannotated: int
    names: list[str]
    indices: list[int]
    n_boxes: Array
    n_proposals: Array
    image: Array
    classes: Array
    areas: Array
    boxes: Array
    best: Array
    best_of_first: Array
    best_boxes: Array
    size_advice: SizeAdvice | None = field(default=None, kw_only=True)

    def summary(self) -> dict[str, Any]:
        """The figures of `selsearch eval --json`."""
        by_class = metrics.abo(self.best, self.classes)
        return {
            "file": self.label,
            "protocol": self.protocol,
            "images": len(self.names),
            "failed_images": self.n_failed,
            "unannotated_images": self.n_unannotated,
            "left_out": self.left_out.figures(),
            "boxes_per_image": float(self.n_proposals.mean()),
            **self._figures(slice(None)),
            **({} if self.regions else self._precision()),
            **({} if self.size_advice is None else self.size_advice.figures()),
            "mabo_std": float(np.std(list(by_class.values()), ddof=len(by_class) > 1)),
            "abo": by_class,
            "sizes": {name: self._figures(chosen) for name, chosen in self.by_size().items()},
        }

    def by_size(self) -> dict[str, Array]:
        """For each of COCO's sizes that occurs, (n,) bool: which objects have it."""
        sized = {
            name: (low <= self.areas) & (self.areas < high) for name, (low, high) in SIZES.items()
        }
        return {name: chosen for name, chosen in sized.items() if chosen.any()}

    def _figures(self, chosen: Array | slice) -> dict[str, Any]:
        best = self.best[chosen]
        first = {n: self.best_of_first[chosen, self.counts.index(n)] for n in self.reported}
        return {
            "objects": len(best),
            "mabo": metrics.mabo(best, self.classes[chosen]),
            "recall": metrics.recall(best),
            "recall_at": {str(n): metrics.recall(one) for n, one in first.items()},
            "ar": {str(n): metrics.average_recall(one) for n, one in first.items()},
            "ar_all": metrics.average_recall(best),
        }

    def _precision(self) -> dict[str, Any]:
        n_judged = np.maximum(self.outcomes.sum(axis=1) - self.outcomes[:, IGNORED], 1)
        shares = self.outcomes / n_judged[:, None]
        return {
            "precision": shares[-1, HIT].item(),
            "precision_at": {
                str(n): shares[self.counts.index(n), HIT].item() for n in self.reported
            },
            "repeats": shares[-1, REPEAT].item(),
        }

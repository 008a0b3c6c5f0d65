"""The parts' log likelihood ratio for every centre on a grid at once, as a Hough transform.

Given a centre, features are independent, so each adds a term to the centres around it. The rival
has the same layout and centre, but looks like background. A feature far from all parts then adds
nothing, and a window needs no frame.
"""

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel
from selsearch_cli.parts.appearance import Appearance
from selsearch_cli.parts.features import FRAME_AREA, Keypoints
from selsearch_cli.parts.inference import Layout
from selsearch_cli.parts.template import CELL

_PHASES = 2  # a feature's place is rounded to this fraction of a cell
_MOST_REACH = 18  # nodes
_CLUTTER = 1.0  # the background part's weight; more than in training, where the object is framed


class Voter:
    """A layout's densities, tabulated for both facings and for each place within a cell.

    `reach` (2,) is how many nodes across and down the parts lie from the centre.
    """

    def __init__(self, layout: Layout, appearance: Appearance) -> None:
        self._layout, self._appearance = layout, appearance
        pixels = (np.abs(layout.means) + layout.spreads).max(0)
        self.reach = np.ceil(pixels / CELL).astype(int).clip(1, _MOST_REACH)
        across, down = (np.arange(n, -n - 1, -1) * CELL for n in self.reach)
        offsets = np.stack(np.meshgrid(across, down), axis=-1).reshape(-1, 2)
        phases = np.indices((_PHASES, _PHASES)).reshape(2, -1).T * CELL / _PHASES
        self._tables = np.array(
            [[self._densities(offsets + phase, flip) for phase in phases] for flip in (False, True)]
        )
        self._rivals = _CLUTTER + self._tables.sum(2)

    def scores(self, found: Keypoints, mirrored: bool, shape: tuple[int, int]) -> Array:
        """The log ratio for a centre at each of (rows, columns) nodes."""
        ratios = self._ratios(found, mirrored)
        nodes, phases = np.divmod(np.rint(found.places * _PHASES / CELL).astype(int), _PHASES)
        phases = phases @ (_PHASES, 1)
        across, down = self.reach
        total = np.zeros((shape[0] + 2 * down + 1, shape[1] + 2 * across + 1), np.float32)
        for phase, table in enumerate(self._tables[int(mirrored)]):
            terms = ratios[:, phases == phase].T @ table
            terms += _CLUTTER
            terms /= self._rivals[int(mirrored), phase]
            terms = np.log(terms, out=terms).reshape(-1, 2 * down + 1, 2 * across + 1)
            _add_patches(total, terms, nodes[phases == phase])
        return total[down : down + shape[0], across : across + shape[1]]

    def shares(self, found: Keypoints, mirrored: bool, centre: Array) -> Array:
        """(P, F): the probability that each part made each feature, given the centre."""
        terms = self._ratios(found, mirrored) * self._densities(found.places - centre, mirrored)
        return terms / (_CLUTTER + terms.sum(0))

    def _ratios(self, found: Keypoints, mirrored: bool) -> Array:
        codes = self._appearance.encode(found.facing(mirrored))
        return np.exp(self._appearance.local_log_ratios(codes, found.places).clip(-30))

    def _densities(self, offsets: Array, mirrored: bool) -> Array:
        """(P, n) float32: each part's weighted density at (n, 2) offsets, over the background's."""
        layout = self._layout
        errors = offsets * (-1 if mirrored else 1, 1) - layout.means[:, None]
        squares = (errors @ np.linalg.inv(layout.covariances) * errors).sum(2)
        logs = np.log(layout.weights / layout.areas * FRAME_AREA)[:, None] - squares / 2
        return np.exp(logs.clip(-50), dtype=np.float32)  # subnormal numbers would be slow


@kernel
def _add_patches(total: Array, patches: Array, corners: Array) -> None:
    """Add (n, h, w) patches with their first elements at (n, 2) columns and rows."""
    for n in range(len(patches)):
        for y in range(patches.shape[1]):
            target, source = total[corners[n, 1] + y, corners[n, 0] :], patches[n, y]
            for x in range(len(source)):
                target[x] += source[x]

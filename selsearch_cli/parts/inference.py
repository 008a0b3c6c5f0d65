"""The two E-steps: where each image's hidden centre is, and which part made each feature.

Shapes use N images, F features per image, P parts and C cells of the grid. Places are working
pixels from the middle of the image. Likelihoods are ratios to the background model's, so the
background part's own term is just its weight.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import softmax, xlogy

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import float_kernel, step

GRID = (17, 14)  # cells along the longer and the shorter side
_LEAST_EXPONENT = -60.0  # keeps float32 sums clear of slow subnormal numbers
_NEGLIGIBLE = 16.0  # a term this many nats below another is lost in their float32 sum


@dataclass(frozen=True)
class Layout:
    """Each part's share of the features, and its Gaussian place around the centre.

    The background part has what the weights leave of 1, and is uniform over the image.
    """

    weights: Annotated[Array, "P"]
    means: Annotated[Array, "P2"]
    covariances: Annotated[Array, "P22"]

    @property
    def areas(self) -> Array:
        """(P,): one over the peak of each part's density."""
        return 2 * np.pi * np.sqrt(np.linalg.det(self.covariances))

    @property
    def spreads(self) -> Array:
        """(P, 2): each part's standard deviation across and down."""
        return np.sqrt(np.diagonal(self.covariances, axis1=1, axis2=2))


class Scenes(NamedTuple):
    """`places` (N, F, 2) float32, `valid` (N, F) false for padding, and `sizes` (N, 2)."""

    places: Array
    valid: Array
    sizes: Array

    @property
    def portrait(self) -> Array:
        return self.sizes[:, 1] > self.sizes[:, 0]

    def cells(self) -> Array:
        """(N, C, 2) float32: the places that the centre can take."""
        unit = (np.indices(GRID).reshape(2, -1).T + 0.5) / GRID - 0.5
        unit = np.where(self.portrait[:, None, None], unit[:, ::-1], unit)
        return (unit * self.sizes[:, None]).astype(np.float32)


class Posterior(NamedTuple):
    """What an E-step finds.

    `evidence` (N,) is the log likelihood ratio, or mean-field's lower bound on it. `centres`
    (N, C) and `shares` (P, N, F) are the probabilities of each cell and of each part having
    made each feature. `sums` (P, 2) and `squares` (P, 2, 2) are the expected sums of d and of
    d dᵀ over a part's features, where d is a feature's place less the centre.
    """

    evidence: Array
    centres: Array
    shares: Array
    sums: Array
    squares: Array


def exact(layout: Layout, scenes: Scenes, log_ratios: Array) -> Posterior:
    """The true posterior, at O(F P C) per image. `log_ratios` (P, N, F): appearance log ratios."""
    peaks, floor = _peaks(layout, scenes, log_ratios)
    precisions = np.linalg.inv(layout.covariances)
    shapes = np.c_[layout.means, precisions.reshape(-1, 4)[:, [0, 1, 3]] * [0.5, 1, 0.5]]
    cells = scenes.cells().transpose(0, 2, 1).copy()
    places = np.ascontiguousarray(scenes.places, np.float32)
    evidence, centres, shares, moments = _exact(
        peaks, floor, shapes.astype(np.float32), places, cells
    )
    squares = moments[:, [2, 3, 3, 4]].reshape(-1, 2, 2)
    return Posterior(evidence, centres, shares, moments[:, :2], squares)


def mean_field(
    layout: Layout, scenes: Scenes, log_ratios: Array, centres: Array, jump: bool = False
) -> Posterior:
    """Improve a posterior in which centre and parts are independent, at O(F P + C) per image.

    It starts from `centres` (N, C). Such a step moves a centre only a little, so with `jump`
    each image also tries the cell that its features vote for, and keeps the better of the two.
    """
    peaks, floor = _peaks(layout, scenes, log_ratios)
    cells = scenes.cells().astype(np.float64)
    precisions = np.linalg.inv(layout.covariances)
    evidence, shares = _assign(layout, peaks, floor, scenes.places, cells, centres)
    if jump:
        voted = _vote(layout, scenes, peaks, floor)
        rival, rival_shares = _assign(layout, peaks, floor, scenes.places, cells, voted)
        better = rival > evidence
        evidence[better], shares[:, better] = rival[better], rival_shares[:, better]

    # Given the shares, the centre's log probability is one quadratic for the whole image.
    totals = (shares.transpose(1, 0, 2) @ _powers(scenes.places)).astype(np.float64)  # (N, P, 7)
    counts, firsts, seconds = totals[..., 0], totals[..., 1:3], totals[..., 3:]
    pulls = (firsts - counts[..., None] * layout.means).reshape(len(counts), -1)
    slope = pulls @ precisions.reshape(-1, 2)
    curvature = counts @ precisions.reshape(-1, 4)
    terms = _powers(cells)[..., 1:]
    centres = softmax((terms @ np.c_[slope, -curvature / 2][..., None])[..., 0], axis=1)

    expected = (centres[:, None] @ terms)[:, 0]  # of c and of c cᵀ
    mixed = np.einsum("npi,nj->pij", firsts, expected[:, :2])
    squares = (seconds.sum(0) + counts.T @ expected[:, 2:]).reshape(-1, 2, 2)
    sums = firsts.sum(0) - counts.T @ expected[:, :2]
    return Posterior(evidence, centres, shares, sums, squares - mixed - mixed.transpose(0, 2, 1))


def _peaks(layout: Layout, scenes: Scenes, log_ratios: Array) -> tuple[Array, Array]:
    """Logs of each part's term were the feature at its mean (P, N, F), and of the background
    part's term (N, F). Padding gets a total of one, so that it counts for nothing."""
    gains = np.log(layout.weights / layout.areas)[:, None] + np.log(scenes.sizes.prod(1))
    peaks = np.add(log_ratios, gains[..., None], dtype=np.float32, order="C")
    peaks[:, ~scenes.valid] = -1e4
    return peaks, np.float32(math.log(1 - layout.weights.sum())) * scenes.valid


def _powers(places: Array) -> Array:
    """(..., 7): 1, x, y, xx, xy, yx, yy."""
    x, y = places[..., 0], places[..., 1]
    return np.stack([np.ones_like(x), x, y, x * x, x * y, x * y, y * y], axis=-1)


def _assign(
    layout: Layout, peaks: Array, floor: Array, places: Array, cells: Array, centres: Array
) -> tuple[Array, Array]:
    """The best shares (P, N, F) for given centres, and first the bound (N,) that they reach."""
    middle = centres[:, None] @ cells
    spread = ((cells - middle).transpose(0, 2, 1) * centres[:, None]) @ (cells - middle)
    powers = _powers(places - middle.astype(np.float32))
    powers[..., 3:] += spread.reshape(-1, 1, 4).astype(np.float32)
    precisions = np.linalg.inv(layout.covariances)
    pulls = np.einsum("pij,pj->pi", precisions, layout.means)
    quadratic = np.c_[-(pulls * layout.means).sum(1) / 2, pulls, -precisions.reshape(-1, 4) / 2]

    shares = (quadratic.astype(np.float32) @ powers.reshape(-1, 7).T).reshape(peaks.shape)
    shares += peaks
    log_totals = _normalise(shares, floor)
    surprise = xlogy(centres, centres * centres.shape[1]).sum(1)
    return log_totals.sum(1, dtype=np.float64) - surprise, shares


def _normalise(terms: Array, floor: Array) -> Array:
    """Turn (P, N, F) log terms, in place, into shares of their total with the background's.
    Returns the totals' logs."""
    top = np.maximum(terms.max(0), floor)
    terms -= top
    np.exp(terms.clip(_LEAST_EXPONENT, None, out=terms), out=terms)
    totals = terms.sum(0) + np.exp(floor - top)
    terms /= totals
    return np.log(totals) + top


def _vote(layout: Layout, scenes: Scenes, peaks: Array, floor: Array) -> Array:
    """(N, C), one at the cell to which most features point as the parts that they resemble."""
    n_images = len(floor)
    areas = layout.areas.astype(np.float32)[:, None, None]
    votes = peaks + np.log(areas / scenes.sizes.prod(1)[:, None], dtype=np.float32)
    _normalise(votes, floor)  # by appearance alone
    votes /= areas  # a tight part says more about the centre
    part, image, feature = np.nonzero(votes > votes.max(0) / 4)
    unit = (scenes.places[image, feature] - layout.means[part]) / scenes.sizes[image] + 0.5
    cell = np.floor(np.where(scenes.portrait[image, None], unit[:, ::-1], unit) * GRID).astype(int)
    inside = ((cell >= 0) & (cell < GRID)).all(1)
    tally = np.zeros((n_images, *GRID))
    np.add.at(tally, (image[inside], *cell[inside].T), votes[part, image, feature][inside])
    tally = gaussian_filter(tally, (0, 0.7, 0.7), mode="constant").reshape(n_images, -1)
    return np.eye(tally.shape[1])[tally.argmax(1)]


@float_kernel
def _exact(
    peaks: Array, floor: Array, shapes: Array, places: Array, cells: Array
) -> tuple[Array, Array, Array, Array]:
    """Evidence, centres, shares, and (P, 5) sums of dx, dy, dx², dx dy and dy².

    `shapes` is (P, 5): a mean and the three factors of `_term`. `cells` is (N, 2, C).
    """
    n_parts, n_images, n_features = peaks.shape
    n_cells = cells.shape[2]
    evidence, centres = np.zeros(n_images), np.zeros((n_images, n_cells))
    shares, moments = np.zeros(peaks.shape, np.float32), np.zeros((n_parts, 5))
    totals = np.empty((n_features, n_cells), np.float32)  # over the parts, divided by exp(top)
    top = np.empty(n_features, np.float32)
    product = np.empty(n_cells)
    likely = np.empty(n_cells, np.int64)
    xs, ys = np.empty(n_cells, np.float32), np.empty(n_cells, np.float32)
    weights = np.empty(n_cells, np.float32)
    for n in range(n_images):
        for f in range(n_features):
            top[f] = _total_by_cell(
                peaks[:, n, f], floor[n, f], shapes, places[n, f], cells[n], totals[f]
            )
            evidence[n] += top[f]
        evidence[n] += _weigh_cells(totals, product, centres[n])

        # Nearly all of the probability lies in a few cells, and only they need a second pass.
        n_likely = 0
        for c in range(n_cells):
            if centres[n, c] > 1e-7:
                likely[n_likely], xs[n_likely], ys[n_likely] = c, cells[n, 0, c], cells[n, 1, c]
                n_likely += 1
        for f in range(n_features):
            for i in range(n_likely):
                weights[i] = centres[n, likely[i]] / totals[f, likely[i]]
            for p in range(n_parts):
                if peaks[p, n, f] > floor[n, f] - _NEGLIGIBLE:
                    peak = peaks[p, n, f] - top[f]
                    shares[p, n, f] = _add_moments(
                        peak, shapes[p], places[n, f], xs, ys, weights[:n_likely], moments[p]
                    )
    return evidence, centres, shares, moments


@step
def _total_by_cell(
    peaks: Array, floor: Any, shapes: Array, place: Array, cells: Array, totals: Array
) -> Any:
    """Fill in one feature's likelihood for each centre, divided by e to the returned power."""
    top = floor
    for p in range(len(peaks)):
        top = max(top, peaks[p])
    background = _exp(floor - top)
    for c in range(len(totals)):
        totals[c] = background
    for p in range(len(peaks)):
        if peaks[p] > floor - _NEGLIGIBLE:
            peak, x, y = peaks[p] - top, place[0] - shapes[p, 0], place[1] - shapes[p, 1]
            xx, xy, yy = shapes[p, 2], shapes[p, 3], shapes[p, 4]
            for c in range(len(totals)):
                totals[c] += _term(peak, xx, xy, yy, x - cells[0, c], y - cells[1, c])
    return top


@step
def _weigh_cells(totals: Array, product: Array, centres: Array) -> float:
    """Turn zeroed `centres` into the posterior. Returns the log of the mean product of totals."""
    for first in range(0, len(totals), 10):  # ten totals cannot underflow, and share one log
        for c in range(len(centres)):
            product[c] = 1
        for f in range(first, min(first + 10, len(totals))):
            for c in range(len(centres)):
                product[c] *= totals[f, c]
        for c in range(len(centres)):
            centres[c] += math.log(product[c])
    best, total = -math.inf, 0.0
    for c in range(len(centres)):
        best = max(best, centres[c])
    for c in range(len(centres)):
        centres[c] = math.exp(centres[c] - best)
        total += centres[c]
    for c in range(len(centres)):
        centres[c] /= total
    return best + math.log(total / len(centres))


@step
def _add_moments(
    peak: Any, shape: Array, place: Array, xs: Array, ys: Array, weights: Array, moments: Array
) -> Any:
    """Add one feature's expected offsets to one part's moments. Returns the part's share."""
    share = sum_x = sum_y = sum_xx = sum_xy = sum_yy = np.float32(0)
    for i in range(len(weights)):
        dx, dy = place[0] - xs[i], place[1] - ys[i]
        term = _term(peak, shape[2], shape[3], shape[4], dx - shape[0], dy - shape[1]) * weights[i]
        share, sum_x, sum_y = share + term, sum_x + term * dx, sum_y + term * dy
        sum_xx += term * dx * dx
        sum_xy += term * dx * dy
        sum_yy += term * dy * dy
    for i, value in enumerate((sum_x, sum_y, sum_xx, sum_xy, sum_yy)):
        moments[i] += value
    return share


@step
def _term(peak: Any, xx: Any, xy: Any, yy: Any, dx: Any, dy: Any) -> Any:
    return _exp(peak - (xx * dx + xy * dy) * dx - yy * dy * dy)


@step
def _exp(power: Any) -> Any:
    """float32 exp of a power up to 0, to 4 parts in a million. Unlike libm's, it vectorises."""
    halvings = max(power, np.float32(_LEAST_EXPONENT)) * np.float32(1 / math.log(2))
    whole = np.rint(halvings)
    rest = (halvings - whole) * np.float32(math.log(2))
    series = np.float32(1 / 24) + rest * np.float32(1 / 120)
    series = np.float32(1 / 2) + rest * (np.float32(1 / 6) + rest * series)
    series = np.float32(1) + rest * (np.float32(1) + rest * series)
    return series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)  # 2 ** whole

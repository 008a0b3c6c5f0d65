"""The part model's keypoints, E-steps and learners, against plain oracles and planted parts."""

import itertools

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.special import xlogy
from scipy.stats import entropy, multivariate_normal

from selsearch_cli.parts.appearance import APPEARANCES, Gaussians, Topics
from selsearch_cli.parts.inference import Layout, Scenes, exact, mean_field
from selsearch_cli.parts.keypoints import find_keypoints
from selsearch_cli.parts.learning import MAX_ROUNDS, fit_parts
from selsearch_cli.parts.training import object_parts


def slow_keypoints(grey, smallest, largest, stride):
    height, width = grey.shape
    ys, xs = np.indices(grey.shape)
    candidates = []
    for y, x in itertools.product(range(0, height, stride), range(0, width, stride)):
        room = min(largest + 1, x, y, width - 1 - x, height - 1 - y)
        discs = [grey[(xs - x) ** 2 + (ys - y) ** 2 <= s * s] for s in range(room + 1)]
        p = [np.bincount(disc // 16, minlength=16) / len(disc) for disc in discs]
        h = [-xlogy(one, one).sum() for one in p]
        for s in range(smallest, room):
            if h[s] > max(h[s - 1], h[s + 1]) + 1e-5:
                saliency = h[s] * s * s / (2 * s - 1) * np.abs(p[s] - p[s - 1]).sum()
                candidates.append((-saliency, x, y, s))
    kept = []
    for _, x, y, s in sorted(candidates):
        if all((x - a) ** 2 + (y - b) ** 2 > r * r for a, b, r in kept):
            kept.append([x, y, s])
    return kept


@pytest.mark.parametrize(("shape", "stride"), [((30, 37), 1), ((41, 50), 2), ((48, 39), 2)])
def test_keypoints_match_the_oracle(shape, stride):
    noise = gaussian_filter(np.random.default_rng(shape).normal(size=shape), 1.5)
    grey = (128 + 60 * noise / noise.std()).clip(0, 255).astype(np.uint8)
    expected = slow_keypoints(grey, 3, 8, stride)
    assert len(expected) > 8
    assert find_keypoints(grey, (3, 8), stride).tolist() == expected


def test_counts_beyond_a_byte_match_the_oracle():
    ys, xs = np.indices((56, 70))
    grey = np.where(np.hypot(xs - 33, ys - 27) <= 12, 200, 20 + xs // 9).astype(np.uint8)
    expected = slow_keypoints(grey, 7, 20, 4)
    assert expected[0][2] >= 13  # its 500 pixels lie in two bins
    assert find_keypoints(grey, (7, 20), 4).tolist() == expected


def test_a_disc_is_found_where_it_fills_half_of_the_window():
    ys, xs = np.indices((60, 80))
    grey = np.where((xs - 50) ** 2 + (ys - 24) ** 2 <= 64, 200, 20).astype(np.uint8)
    x, y, radius = find_keypoints(grey, (4, 16))[0]
    assert np.hypot(x - 50, y - 24) <= 3 and radius in (11, 12)  # 8 × √2


@pytest.mark.parametrize("shape", [(1, 1), (1, 224), (224, 3), (60, 60)])
def test_flat_and_thin_images_have_no_keypoints(shape):
    assert find_keypoints(np.full(shape, 90, np.uint8), (7, 20), 2).shape == (0, 3)


@pytest.fixture
def tiny():
    """Two parts, and a wide and an upright image of three features; one is padding."""
    rng = np.random.default_rng(0)
    covariances = np.array([[[90.0, 40], [40, 60]], [[30, -10], [-10, 200]]])
    layout = Layout(np.array([0.3, 0.45]), np.array([[-12.0, 5], [9, -7]]), covariances)
    real = np.array([[True, True, True], [True, True, False]])
    places = rng.uniform(-25, 25, (2, 3, 2)).astype(np.float32)
    scenes = Scenes(places, real, np.array([[90, 60], [56, 85]]))
    return layout, scenes, rng.normal(0, 2, (2, 2, 3)).astype(np.float32)


def enumerate_hidden(layout, scenes, looks, n):
    """Each assignment of features to parts (2 is the background), with its joint likelihood
    ratio by cell and the features' offsets from each cell."""
    offsets = scenes.places[n, scenes.valid[n], None] - scenes.cells()[n].astype(float)
    for parts in itertools.product(range(3), repeat=len(offsets)):
        joint = np.full(238, 1 / 238)
        for f, p in enumerate(parts):
            if p == 2:
                joint *= 1 - layout.weights.sum()
            else:
                place = multivariate_normal(layout.means[p], layout.covariances[p]).pdf(offsets[f])
                joint *= layout.weights[p] * np.exp(looks[p, n, f]) * place * scenes.sizes[n].prod()
        yield parts, joint, offsets


def test_the_grid_covers_the_image_evenly(tiny):
    for cells, size, counts in zip(
        tiny[1].cells(), tiny[1].sizes, [(17, 14), (14, 17)], strict=True
    ):
        assert len(np.unique(cells, axis=0)) == 238
        for axis, n in enumerate(counts):
            expected = (np.arange(n) + 0.5) * size[axis] / n - size[axis] / 2
            assert np.unique(cells[:, axis]) == pytest.approx(expected, abs=1e-4)


def test_exact_inference_equals_enumeration(tiny):
    found = exact(*tiny)
    shares, sums, squares = np.zeros((3, 2, 3)), np.zeros((3, 2)), np.zeros((3, 2, 2))
    for n in range(2):
        cases = list(enumerate_hidden(*tiny, n))
        by_cell = sum(joint for _, joint, _ in cases)
        assert found.evidence[n] == pytest.approx(np.log(by_cell.sum()), abs=1e-4)
        assert found.centres[n] == pytest.approx(by_cell / by_cell.sum(), rel=1e-4)
        for parts, joint, offsets in cases:
            for f, p in enumerate(parts):
                chance = joint / by_cell.sum()
                shares[p, n, f] += chance.sum()
                sums[p] += chance @ offsets[f]
                squares[p] += offsets[f].T * chance @ offsets[f]
    assert found.shares == pytest.approx(shares[:2], abs=1e-4)
    assert found.sums == pytest.approx(sums[:2], rel=1e-3)
    assert found.squares == pytest.approx(squares[:2], rel=1e-3)


def test_mean_field_equals_its_definition_and_bounds_the_likelihood(tiny):
    scenes = tiny[1]
    start = np.exp(-np.square(scenes.cells().astype(float) / 8).sum(2))
    start /= start.sum(1, keepdims=True)
    found = mean_field(*tiny, start)
    shares = np.concatenate([found.shares, 1 - found.shares.sum(0, keepdims=True)]).astype(float)
    for n in range(2):
        bound, log_centres = entropy(start[n]), 0
        for parts, joint, _ in enumerate_hidden(*tiny, n):
            chance = np.prod([shares[p, n, f] for f, p in enumerate(parts)])
            bound += chance * start[n] @ np.log(joint) - xlogy(chance, chance)
            log_centres += chance * np.log(joint)
        assert found.evidence[n] == pytest.approx(bound, abs=1e-3)
        centres = np.exp(log_centres)
        assert found.centres[n] == pytest.approx(centres / centres.sum(), abs=1e-4)
    offsets = scenes.places[:, :, None] - scenes.cells()[:, None]
    chances = np.einsum("pnf,nc->pnfc", found.shares, found.centres)
    assert found.sums == pytest.approx(np.einsum("pnfc,nfci->pi", chances, offsets), rel=1e-3)
    squares = np.einsum("pnfc,nfci,nfcj->pij", chances, offsets, offsets)
    assert found.squares == pytest.approx(squares, rel=1e-3)
    assert (found.evidence < exact(*tiny).evidence).all()


@pytest.mark.parametrize("size", [(224, 150), (150, 224)])
def test_a_jump_frees_a_centre_that_is_stuck_far_from_the_object(size):
    means = np.array([[-15.0, 0], [15, 0], [0, 20]])
    layout = Layout(np.full(3, 0.2), means, np.tile(25 * np.eye(2), (3, 1, 1)))
    centre = np.array([40, -35])
    scenes = Scenes((means + centre).astype("f4")[None], np.ones((1, 3), bool), np.array([size]))
    looks = (8 * np.eye(3, dtype="f4") - 4)[:, None]
    errors = []
    for jump in False, True:
        found = mean_field(layout, scenes, looks, np.eye(238)[[30]], jump)
        errors.append(np.abs(found.centres[0] @ scenes.cells()[0] - centre).max())
    assert errors[0] > 30 and errors[1] < 7


PLANTED = np.array([[-30, -20], [30, -20], [0, 10], [-10, 35]])


@pytest.fixture(scope="module")
def planted():
    """60 images with two features from each of four parts, among 22 of clutter."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(-1, 1, (60, 1, 2)) * (55, 25)
    places = rng.uniform(-0.5, 0.5, (60, 30, 2)) * (224, 150)
    places[:, :8] = centres + PLANTED.repeat(2, 0) + rng.normal(0, 4, (60, 8, 2))
    descriptors, background = rng.normal(size=(2, 60, 30, 64)).astype(np.float32)
    descriptors[:, :8] = 0.4 * descriptors[:, :8] + rng.normal(0, 1.5, (4, 64)).repeat(2, 0)
    real = np.arange(30) < rng.integers(25, 31, (60, 1))
    scenes = Scenes(places.astype(np.float32), real, np.tile([224, 150], (60, 1)))
    return scenes, descriptors, background.reshape(-1, 64), centres[:, 0]


@pytest.fixture(
    scope="module", params=itertools.product(APPEARANCES, ["variational", "exact"]), ids=str
)
def fitted(request, planted):
    scenes, descriptors, background, _ = planted
    (name, inference), rng = request.param, np.random.default_rng(0)
    appearance = APPEARANCES[name].learn(descriptors[scenes.valid], background, rng)
    codes = appearance.encode(descriptors)
    fit = fit_parts(scenes, codes, appearance, inference, rng, n_parts=16)
    return fit, exact(fit.layout, scenes, fit.appearance.log_ratios(codes, scenes.valid))


def test_the_free_energy_never_rises_and_ends_the_learning(fitted):
    energy = fitted[0].free_energy
    assert 5 < len(energy) < MAX_ROUNDS and energy[-1] < energy[0] - 10
    assert np.diff(energy).max() < 1e-4


def test_planted_parts_and_centres_are_recovered(fitted, planted):
    (fit, found), (scenes, *_, true_centres) = fitted, planted
    centres = (found.centres[:, None] @ scenes.cells())[:, 0]
    shift = np.median(centres - true_centres, axis=0)  # the centre is only defined up to one
    assert np.abs(centres - true_centres - shift).max() < 12
    shares = found.shares[..., :8].reshape(16, 60, 4, 2).mean((1, 3))
    assert shares.sum(0).min() > 0.9
    makers = shares.argmax(0)
    assert np.abs(fit.layout.means[makers] + shift - PLANTED).max() < 5
    is_object = object_parts(fit.layout.weights, fit.appearance.vagueness(fit.layout.areas))
    assert is_object[makers].all()
    on_object = found.shares[is_object].sum(0) > 0.5
    assert on_object[:, :8].mean() > 0.9 and on_object[:, 8:].mean() < 0.2


def test_gaussian_looks_are_log_density_ratios(planted):
    _, descriptors, background, _ = planted
    model = Gaussians.learn(descriptors[:, 0], background, None)
    codes = model.encode(descriptors[:3])
    model = model.refit(codes, np.random.default_rng(0).random((2, 3, 30)))
    rival = multivariate_normal(model.background_mean, model.background_covariance).logpdf(codes)
    for looks, mean, variance in zip(
        model.log_ratios(codes, None), model.means, model.variances, strict=True
    ):
        own = multivariate_normal(mean, np.diag(variance)).logpdf(codes)
        assert looks == pytest.approx(own - rival, abs=1e-3)


def test_a_repeated_word_counts_for_less_and_padding_for_nothing():
    model = Topics(*[None] * 5, np.array([0.01, 0.99]), np.array([[0.5, 0.5]]))
    words = np.array([[0, 0, 0, 1], [0, 1, 0, 0]])
    real = np.array([[True] * 4, [True, True, False, False]])
    looks = np.exp(model.log_ratios(words, real)[0])
    assert looks[0] == pytest.approx([0.5 * 303 / 5] * 3 + [0.5 * 303 / 297], rel=1e-5)
    assert looks[1, :2] == pytest.approx([0.5 * 301 / 3, 0.5 * 301 / 297], rel=1e-5)

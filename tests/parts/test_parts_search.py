"""The pieces of the part model's search, against plain oracles."""

import itertools
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.signal import correlate
from scipy.stats import multivariate_normal

from selsearch_cli import load_parts
from selsearch_cli.parts.appearance import Topics
from selsearch_cli.parts.features import FRAME_AREA, Keypoints, describe
from selsearch_cli.parts.inference import Layout
from selsearch_cli.parts.pyramid import Pyramid
from selsearch_cli.parts.search import fitted_to_proposals
from selsearch_cli.parts.template import Template, histograms
from selsearch_cli.parts.training import calibrated
from selsearch_cli.parts.votes import Voter
from selsearch_cli.parts.windows import regions_for, windows_for


def clutter(seed, shape):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2)
    return (128 + 40 * noise / noise.std()).clip(0, 255).astype(np.uint8)


def test_mirrored_descriptors_are_those_of_the_mirror_image():
    grey = clutter(0, (81, 101))
    plain, mirrored = describe(grey, 5), describe(grey[:, ::-1], 5)
    assert mirrored.places[:, 0] == pytest.approx(101 - plain.places[:, 0])
    assert (plain.facing(True) * mirrored.descriptors).sum(1).min() > 0.999
    assert (plain.facing(False) * mirrored.descriptors).sum(1).max() < 0.99


def test_histograms_match_the_oracle():
    grey = clutter(1, (21, 30))
    padded, sums = np.pad(grey.astype(float), 1, "reflect"), np.zeros((3, 4, 9))
    for y, x in np.ndindex(grey.shape):
        dx, dy = padded[y + 1, x + 2] - padded[y + 1, x], padded[y + 2, x + 1] - padded[y, x + 1]
        turn = np.arctan2(dy, dx) * 9 / np.pi
        for row, column, slope in np.ndindex(sums.shape):
            distances = (y + 0.5) / 8 - row, (x + 0.5) / 8 - column, (turn - slope + 4.5) % 9 - 4.5
            sums[row, column, slope] += (
                np.hypot(dx, dy) * (1 - np.abs(distances)).clip(0).prod() / 64
            )
    energy = correlate(np.pad(np.square(sums).sum(2), 1, "reflect"), np.ones((3, 3)) / 9, "valid")
    assert histograms(grey) == pytest.approx(
        np.sqrt(sums / np.sqrt(energy + 4)[..., None]), abs=0.01
    )


def test_responses_are_correlations_and_mirror_with_the_image():
    weights = np.random.default_rng(0).normal(size=(5, 7, 9)).astype(np.float32)
    template, grey = Template(np.full(9, 0.3, np.float32), weights), clutter(2, (64, 96))
    inner = np.pad(histograms(grey)[1:-1, 1:-1] - 0.3, ((3, 3), (4, 4), (0, 0)))
    found = template.responses(histograms(grey))
    assert found[0] == pytest.approx(correlate(inner, weights, "valid")[..., 0], abs=1e-4)
    mirrored = template.responses(histograms(grey[:, ::-1].copy()))
    assert np.abs(mirrored[1, :, ::-1] - found[0]).max() < 0.1 * found[0].std()


def test_a_template_learns_the_outline_and_has_unit_variance_on_background():
    background = [clutter(seed, (150, 224)) for seed in range(40)]
    centres, objects = np.random.default_rng(0).integers((70, 50), (150, 100), (40, 2)), []
    for seed, (x, y) in enumerate(centres):
        objects.append(clutter(100 + seed, (150, 224)))
        objects[-1][y - 20 : y + 20, x - 50 : x + 30] = 255
    template, box = Template.learn(objects[1:], centres[1:], background, np.array([8, 5]))
    assert box == pytest.approx([-60, -30, 40, 30], abs=8)  # edges spread into the next cells
    found = template.responses(histograms(objects[0]))[0]
    assert np.abs(np.argwhere(found == found.max())[0, ::-1] * 8 - centres[0]).max() <= 4
    null = template.responses(histograms(clutter(999, (600, 600))))[:, 6:-6, 9:-9]
    assert null.std() == pytest.approx(1, abs=0.25) and found.max() > 2 * null.max()


@pytest.mark.parametrize("mirrored", [False, True])
def test_votes_are_log_ratios_to_a_rival_with_the_same_layout(mirrored):
    rng = np.random.default_rng(0)
    covariances = np.array([[[90.0, 40], [40, 60]], [[30, -10], [-10, 200]]])
    layout = Layout(np.array([0.2, 0.4]), np.array([[-22.0, 5], [19, -7]]), covariances)
    places, logs = 4.0 * rng.integers(0, (16, 12), (6, 2)), rng.normal(size=(2, 6)).astype("f4")
    voter = Voter(layout, SimpleNamespace(encode=len, local_log_ratios=lambda *_: logs))
    found = Keypoints(places, np.ones(6), np.zeros((6, 64)))
    scores = voter.scores(found, mirrored, (6, 8))
    for row, column in itertools.product(range(6), range(8)):
        offsets = (places - (8 * column, 8 * row)) * (-1 if mirrored else 1, 1)
        normals = map(multivariate_normal, layout.means, covariances, strict=True)
        rival = [one.pdf(offsets) for one in normals] * layout.weights[:, None] * FRAME_AREA
        terms, near = rival * np.exp(logs), (np.abs(places // 8 - (column, row)) <= voter.reach)
        ratios = np.log((1 + terms.sum(0)) / (1 + rival.sum(0)))
        assert scores[row, column] == pytest.approx(ratios[near.all(1)].sum(), abs=1e-4)
    shares = voter.shares(found, mirrored, np.array([56, 40]))
    assert shares == pytest.approx(terms / (1 + terms.sum(0)), abs=1e-5)


def test_only_repeats_nearby_count_against_a_word():
    model = Topics(*[None] * 5, np.array([0.01, 0.99]), np.array([[0.5, 0.5]]))
    words, places = np.array([0, 0, 1, 0]), np.array([[0, 0], [50, 9], [9, 50], [400, 0]], "f4")
    together = model.log_ratios(words[None, :3], np.ones((1, 3), bool))[0, 0]
    assert model.local_log_ratios(words, places)[0] == pytest.approx([*together, np.log(50)])


def test_windows_follow_the_proposals_and_like_ones_share_a_region():
    pyramid = Pyramid(np.zeros((900, 1400, 3), np.uint8))
    pyramid.proposals = np.array(
        [[100, 100, 180, 200], [120, 110, 200, 210], [1200, 700, 1280, 800]]
    )
    windows = windows_for(pyramid, np.array([-60, -50, 20, 50]))
    assert set(windows.levels) == {6, 7, 8} and pyramid.sizes[8] == (1422, 914)
    first = windows.nodes[(windows.levels == 8) & (windows.ranks == 0)]
    assert first.tolist() == [[20, 19], [15, 19]]  # 20 pixels to either side of the middle
    reach = np.array([8, 7])
    regions = regions_for(pyramid, windows, np.full(len(windows.ranks), np.inf), reach)
    assert sorted(region.level for region in regions) == [0, 6, 6, 7, 7, 8, 8]
    for level, node in zip(windows.levels, windows.nodes, strict=True):
        own = [region for region in regions if region.level == level]
        assert sum(one.holds(node[None], reach, pyramid.whole(level))[0] for one in own) == 1


def test_the_work_is_bounded_however_many_windows_there_are():
    pyramid, rng = Pyramid(np.zeros((3000, 4000, 3), np.uint8)), np.random.default_rng(0)
    corners = rng.integers(0, 2500, (1000, 2))
    pyramid.proposals = np.c_[corners, corners + rng.integers(200, 500, (1000, 1))]
    windows = windows_for(pyramid, np.array([-45, -50, 45, 50]))
    for promise, most in (0, 12), (9, 30):
        regions = regions_for(
            pyramid, windows, np.full(len(windows.ranks), promise), np.array([9, 9])
        )
        assert most / 2 < sum(region.frames for region in regions) <= most


def test_a_box_moves_towards_proposals_like_it_and_no_others():
    boxes = np.array([[0.0, 0, 100, 100], [500, 0, 600, 100]])
    fitted = fitted_to_proposals(boxes, np.array([[0, 0, 100, 120], [0, 0, 100, 300]]))
    assert fitted[0, :3] == pytest.approx([0, 0, 100]) and 110 < fitted[0, 3] < 120
    assert fitted[1] == pytest.approx(boxes[1])


def test_the_threshold_lets_two_per_cent_of_new_background_pass_unless_objects_score_high():
    model = load_parts(Path(__file__).parents[1] / "fixtures/parts-v2.h5")
    least, rng = model.search.threshold, np.random.default_rng(0)
    samples = rng.gumbel(least, 9, (200, 200))
    thresholds = [calibrated(model, scores).search.threshold for scores in samples]
    assert np.mean(rng.gumbel(least, 9, (500, 200)) > thresholds) == pytest.approx(0.02, abs=0.005)
    assert calibrated(model, np.full(50, 0.7 * least)).search.threshold == least
    assert calibrated(model, np.full(50, 10.0)).search.threshold == 20

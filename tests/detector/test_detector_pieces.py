"""The detector's pieces, each against a plain oracle or a case worked out by hand."""

from collections import Counter

import numpy as np
import pytest
import yaml
from detector_scenes import TINY_CONFIG, scene
from sklearn.metrics import pairwise_distances_argmin
from sklearn.svm import SVC

from selsearch_cli.annotations.base import AnnotatedImage
from selsearch_cli.boxes import overlaps
from selsearch_cli.detector import precision, svm, words
from selsearch_cli.detector.config import load_detector_config, parse_detector_config
from selsearch_cli.detector.mining import WordStore, first_examples, hard_negatives
from selsearch_cli.detector.model import Classifiers, Detections, Detector
from selsearch_cli.detector.spatial_pyramid import SpatialPyramid
from selsearch_cli.errors import UsageError


def tiny(**changes):
    return load_detector_config(**yaml.safe_load(TINY_CONFIG) | {"surround": False} | changes)


def annotated(boxes, classes, ignored=(), index=0):
    marks = np.isin(np.arange(len(classes)), ignored)
    return AnnotatedImage(index, index, 0, 0, np.reshape(boxes, (-1, 4)), classes, marks, None)


def plain_histogram(maps, box, config):
    """Every point of the box, put in the cell that holds its centre."""
    crop = maps[:, box[1] : box[3], box[0] : box[2]]
    levels = [np.zeros((len(maps), side, side, config.words)) for side in config.pyramid]
    for (descriptor, y, x), word in np.ndenumerate(crop):
        for side, level in zip(config.pyramid, levels, strict=True):
            row, column = (y + 0.5) * side // crop.shape[1], (x + 0.5) * side // crop.shape[2]
            level[descriptor, int(row), int(column), word] += 1 / crop[0].size
    if config.surround:
        levels.append(plain_surround(maps, box, config))
    return np.hstack([level.reshape(len(maps), -1) for level in levels]).ravel()


def plain_surround(maps, box, config):
    """Every point of the maps that lies beside the box, and within a quarter of it."""
    strips, (width, height) = np.zeros((len(maps), 4, config.words)), box[2:] - box[:2]
    for (descriptor, y, x), word in np.ndenumerate(maps):
        row, column = (y - box[1] + 0.5) * 4 // height, (x - box[0] + 0.5) * 4 // width
        beside, level = 0 <= column < 4, 0 <= row < 4
        sides = beside and row == -1, level and column == -1, level and column == 4
        strips[descriptor, :, word] += np.array([*sides, beside and row == 4]) / (width * height)
    return strips


def dense(rows, n_dimensions):
    values = (rows.codes.astype(np.uint32) << svm.CODE_SHIFT).view(np.float32)
    table = np.zeros((len(rows.starts) - 1, n_dimensions))
    np.add.at(table, (np.repeat(range(len(table)), np.diff(rows.starts)), rows.dimensions), values)
    return table


def intersections(first, second):
    return np.minimum(first[:, None], second).sum(axis=2)


def random_boxes(rng, count, side):
    corners = np.sort(rng.integers(0, side, (count, 2, 2)), axis=1)
    return (corners.reshape(-1, 4) + np.array([0, 0, 1, 1])).astype(np.int32)


class Problem:
    """Word maps of two classes, which favour different words on their left. Each is one box."""

    def __init__(self, config, side, count=120):
        rng = np.random.default_rng(0)
        self.config, self.pyramid = config, SpatialPyramid(config)
        self.labels = np.where(np.arange(count) % 3, -1.0, 1.0)
        self.maps = rng.integers(0, config.words, (count, 2, side, side)).astype(np.uint16)
        favoured = rng.random(self.maps.shape) < 0.25 * (np.arange(side) < side / 3)
        self.maps[favoured & (self.labels > 0)[:, None, None, None]] //= 2
        self.box = np.array([[0, 0, side, side]], np.int32)
        self.histograms = self.plain(self.maps)

    def plain(self, maps):
        return np.array([plain_histogram(one, self.box[0], self.config) for one in maps])

    def solve(self, count, cost, **options):
        def rows(chosen):
            return self.pyramid.rows(self.maps[chosen], self.box.repeat(len(chosen), axis=0))

        sizes = self.pyramid.n_functions, self.pyramid.knots
        rng = np.random.default_rng(0)
        return svm.solve(rows, self.labels[:count], *sizes, cost, rng, tolerance=1e-4, **options)

    def scores(self, fit):
        """Through the rounded table, as in detection."""
        classifiers = Classifiers.rounded([fit.table], [fit.bias], self.pyramid)
        detector = Detector(self.config, ("a",), (), classifiers)
        return np.array([detector.grid_scores(maps, self.box)[0, 0] for maps in self.maps])


EVERY_SHARE = (np.arange(1, 65) / 64).tolist()  # of an 8 × 8 box, so that the kernel is exact


@pytest.mark.parametrize("cost", [0.1, 100])
def test_svm_matches_scikit_learn(cost):
    problem = Problem(tiny(mirror=False, knots=EVERY_SHARE), side=8)
    gram = intersections(problem.histograms, problem.histograms[:80])
    peer = SVC(C=cost, kernel="precomputed", tol=1e-6).fit(gram[:80], problem.labels[:80])
    start = problem.solve(50, cost)
    resumed = {"alphas": np.pad(start.alphas, (0, 30)), "bias": start.bias}
    for fit in (problem.solve(80, cost), problem.solve(80, cost, **resumed)):
        exact = gram @ (fit.alphas * problem.labels[:80]) + fit.bias
        np.testing.assert_allclose(exact, peer.decision_function(gram), atol=3e-3)
        np.testing.assert_allclose(problem.scores(fit), exact, atol=0.03)


def test_mirroring_equals_training_on_mirror_images_too():
    problem = Problem(tiny(mirror=True, knots=EVERY_SHARE), side=8)
    mirrored = problem.plain((problem.maps[:80, ..., ::-1] + 12) % 24)
    both = np.vstack([problem.histograms[:80], mirrored])
    peer = SVC(C=5, kernel="precomputed", tol=1e-6)
    peer.fit(intersections(both, both), np.tile(problem.labels[:80], 2))
    expected = peer.decision_function(intersections(problem.histograms, both))
    np.testing.assert_allclose(problem.scores(problem.solve(80, 5)), expected, atol=0.03)


def test_more_knots_come_closer_to_the_exact_decision_values():
    errors = []
    for n_knots in (3, 8, 40):
        knots = np.geomspace(1 / 400, 0.1, n_knots).tolist()
        problem = Problem(tiny(mirror=False, knots=knots), side=20, count=60)
        fit = problem.solve(40, 1)
        gram = intersections(problem.histograms, problem.histograms[:40])
        exact = gram @ (fit.alphas * problem.labels[:40]) + fit.bias
        errors.append(np.abs(problem.scores(fit) - exact).max() / np.ptp(exact))
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 0.05


def test_pyramids_match_plain_counts():
    rng, config = np.random.default_rng(1), tiny(mirror=False, pyramid=[1, 2, 3, 4], surround=True)
    maps, boxes = rng.integers(0, 24, (2, 19, 19)).astype(np.uint16), random_boxes(rng, 40, 19)
    found = dense(SpatialPyramid(config).rows([maps] * 40, boxes), config.dimensions)
    np.testing.assert_allclose(found, [plain_histogram(maps, b, config) for b in boxes], rtol=0.008)


def test_large_boxes_are_sampled_evenly():
    config = tiny(mirror=False, pyramid=[1, 2], max_points=16)
    coarse = np.random.default_rng(2).integers(0, 24, (2, 4, 4)).astype(np.uint16)
    maps = coarse.repeat(5, axis=1).repeat(5, axis=2)
    boxes = np.array([[0, 0, 20, 20], [0, 3, 20, 4], [7, 0, 8, 20], [1, 2, 20, 9]], np.int32)
    found = dense(SpatialPyramid(config).rows([maps] * 4, boxes), config.dimensions)
    np.testing.assert_allclose(found[0], plain_histogram(coarse, [0, 0, 4, 4], config))
    np.testing.assert_allclose(found.sum(axis=1), 4, rtol=0.008)


@pytest.mark.parametrize("n_classes", [1, 20, 25, 70])
def test_all_classes_are_scored_in_one_pass(n_classes):
    rng, config = np.random.default_rng(3), tiny(mirror=False, surround=True)
    pyramid = SpatialPyramid(config)
    tables = rng.normal(size=(n_classes, config.dimensions, 3)) * config.knots
    tables *= rng.uniform(0.1, 10, (n_classes, 1, 1))
    biases = rng.normal(size=n_classes)
    detector = Detector(config, (), (), Classifiers.rounded(tables, biases, pyramid))
    maps, boxes = rng.integers(0, 24, (2, 19, 19)).astype(np.uint16), random_boxes(rng, 12, 19)
    shares = np.array([plain_histogram(maps, box, config) for box in boxes])
    hats = [np.interp(shares, [0, *config.knots], [0, *hat]) for hat in np.eye(3)]
    expected = np.einsum("kbd,cdk->bc", hats, tables) + biases
    errors = np.abs(detector.grid_scores(maps, boxes) - expected)
    assert (errors < 0.08 * np.abs(tables).max(axis=(1, 2))).all()


def test_the_surround_of_a_sampled_box_stays_on_the_map():
    rng, config = np.random.default_rng(6), tiny(mirror=False, surround=True, max_points=100)
    boxes = random_boxes(rng, 200, 60)
    framed = np.pad(np.zeros((2, 60, 60), np.uint16), ((0, 1), (0, 0), (0, 0)), constant_values=1)
    found = dense(SpatialPyramid(config).rows([framed[:2]] * 200, boxes), config.dimensions)
    strips = found.reshape(200, 2, -1, config.words)[:, :, -4:]
    assert not strips[..., 1:].any() and strips.max() <= 0.5
    at_edge = np.hstack([boxes[:, 1::-1] == 0, boxes[:, 2:] == 60])
    assert at_edge.any(axis=0).all() and not strips[:, 0, :, 0][at_edge].any()


def test_a_mirrored_box_has_the_mirrored_surround():
    rng, config = np.random.default_rng(7), tiny(surround=True)
    pyramid, maps = SpatialPyramid(config), rng.integers(0, 24, (2, 20, 20)).astype(np.uint16)
    table = rng.normal(size=(pyramid.n_functions, 3))
    detector = Detector(config, ("a",), (), Classifiers.rounded([table], [0], pyramid))
    one = detector.grid_scores(maps, np.array([[1, 4, 9, 12]], np.int32))
    other = detector.grid_scores((maps[..., ::-1] + 12) % 24, np.array([[11, 4, 19, 12]], np.int32))
    assert one == pytest.approx(other, abs=1e-4)


@pytest.mark.parametrize(("bias", "n_scored"), [(-9, 20), (9, 200)])
def test_the_shortlist_has_the_best_box_and_grows_in_a_crowd(bias, n_scored):
    problem = Problem(tiny(mirror=False), side=20, count=60)
    table = problem.solve(60, 1).table
    classifiers = Classifiers.rounded([table], [bias], problem.pyramid)
    detector = Detector(problem.config, ("a",), (), classifiers)
    maps, boxes = problem.maps[0], random_boxes(np.random.default_rng(8), 200, 20)
    full, some = detector.grid_scores(maps, boxes), detector.grid_scores(maps, boxes, 20)
    scored = np.isfinite(some)
    assert scored.sum() == n_scored and some.argmax() == full.argmax()
    np.testing.assert_array_equal(some[scored], full[scored])
    assert np.isfinite(detector.select(boxes, some, 1000).scores).all()


def codebooks_of(pixels, config):
    drawn = words.sample_descriptors(pixels, config, 2000, np.random.default_rng(0))
    return drawn, [words.learn_codebook(descriptors, config) for descriptors in drawn]


def test_a_flat_codebook_gives_the_nearest_word():
    config = tiny(
        branches=1, components=None, mirror=False, descriptors={"kind": "rgb", "sigma": 1}
    )
    (descriptors,), (codebook,) = codebooks_of(scene(1)[0], config)
    nearest = pairwise_distances_argmin(descriptors, codebook.leaves[0])
    assert descriptors.shape == (2000, 384)
    assert (codebook.words(codebook.project(descriptors)) == nearest).mean() > 0.999
    assert len(set(nearest)) == 24


@pytest.mark.parametrize("components", [8, None])
def test_a_mirrored_image_has_the_mirrored_words(components):
    config = tiny(components=components)
    _, codebooks = codebooks_of(scene(1)[0], config)
    pixels = scene(2)[0]
    maps = words.word_maps(pixels, codebooks, config)
    mirrored = words.word_maps(pixels[:, ::-1].copy(), codebooks, config)
    assert len(np.unique(maps)) > 20
    assert (mirrored[..., ::-1] == (maps + 12) % 24).mean() > 0.98


def test_a_blank_image_still_gives_a_codebook():
    config, blank = tiny(), np.zeros((3, 5, 3), np.uint8)
    maps = words.word_maps(blank, codebooks_of(blank, config)[1], config)
    assert maps.shape == (2, 1, 2)
    assert len(np.unique(maps)) == 1


def test_boxes_map_to_the_points_inside_them():
    boxes = np.array([[0, 0, 100, 50], [3, 4, 11, 12], [99, 49, 100, 50], [-9, 70, 200, 90]])
    expected = [[0, 0, 25, 12], [1, 1, 3, 3], [24, 11, 25, 12], [0, 11, 25, 12]]
    assert words.to_grid(boxes, 100, 50, tiny(step=4)).tolist() == expected
    reduced = tiny(step=4, max_megapixels=0.005)
    assert words.to_grid(boxes * 10, 1000, 500, reduced)[:2].tolist() == expected[:2]


def strips(*spans):
    return np.array([[left, 0, right, 10] for left, right in spans], np.int32)


def store_of(folder, proposals):
    maps = np.zeros((2, 10, 301), np.uint16)
    index = WordStore.write(folder / "words", 2, [(1, 301, 10, proposals, maps)])
    return WordStore(folder / "words", index)


def test_first_negatives_narrowly_miss_a_positive(tmp_path):
    # Overlaps with the first object: .3, .32 (a duplicate), .2, .19, .5, .3 (but on the next).
    proposals = strips((0, 30), (0, 32), (40, 60), (60, 79), (0, 50), (55, 150), (200, 230))
    image = annotated(strips((0, 100), (60, 150), (200, 300)), ("a", "a", "b"), [1], index=1)
    store = store_of(tmp_path, proposals)
    a, b = first_examples([image], ["a", "b"], store, tiny(step=1))
    assert sorted(a[:, [0, 1, 2, 4]].tolist()) == [[-1, 1, 0, 30], [-1, 1, 40, 60], [1, 1, 0, 100]]
    assert b[:, [0, 2, 4]].tolist() == [[1, 200, 300], [-1, 200, 230]]
    capped = first_examples([image], ["a"], store, tiny(step=1, max_negatives=1))
    assert capped[0][:, 0].tolist() == [1, -1]


@pytest.mark.parametrize(("wanted", "ends"), [(True, [100, 300, 80]), (False, [100, 300])])
def test_an_objects_best_proposal_is_a_positive_if_it_is_good(tmp_path, wanted, ends):
    store = store_of(tmp_path, strips((0, 70), (0, 80), (200, 255)))
    image = annotated(strips((0, 100), (200, 300)), ("a", "a"), index=1)
    (found,) = first_examples([image], ["a"], store, tiny(step=1, proposal_positives=wanted))
    assert found[:, [0, 4]].tolist() == [[1, end] for end in ends]


@pytest.mark.parametrize(("everywhere", "of_a"), [(True, [-1, 200, 220]), (False, [0, 0, 0])])
def test_hard_negatives_are_the_best_wrong_boxes(tmp_path, everywhere, of_a):
    class ByWidth(Detector):
        def grid_scores(self, maps, boxes, shortlist, barred):
            return np.where(barred, -np.inf, boxes[:, 2:3] - boxes[:, :1])

    detector = ByWidth(tiny(step=1, mine_positive_images=everywhere), ("a", "b", "c"), (), None)
    store = store_of(tmp_path, strips((150, 160), (0, 90), (200, 220), (0, 35)))
    image = annotated(strips((0, 100), (250, 260)), ("a", "c"), [1], index=1)
    found = hard_negatives(detector, store, image)
    assert found[:, [0, 2, 4]].tolist() == [of_a, [-1, 0, 90], [0, 0, 0]]


@pytest.mark.parametrize(("n_boxes", "top"), [(0, 5), (1, 5), (400, 5), (400, 30), (400, 2000)])
def test_suppression_matches_a_plain_loop(n_boxes, top):
    rng = np.random.default_rng(4)
    boxes = random_boxes(rng, n_boxes, 15) + np.array([0, 0, 25, 25])
    scores = rng.normal(size=(n_boxes, 3)).round(1)
    overlap, kept = overlaps(boxes, boxes), []
    for row, label in sorted(np.ndindex(scores.shape), key=lambda place: -scores[place]):
        if all(other != label or overlap[row, earlier] <= 0.3 for earlier, other in kept):
            kept.append((row, label))
    found = Detector(tiny(voting=None), ("a", "b", "c"), (), None).select(boxes, scores, top)
    assert found.boxes.tolist() == [boxes[row].tolist() for row, _ in kept[:top]]
    assert found.labels.tolist() == [label for _, label in kept[:top]]


def test_voting_moves_a_box_towards_those_it_suppressed():
    boxes, scores = strips((0, 100), (30, 130), (200, 300)), np.array([[1], [1 - np.log(2)], [0]])
    found = Detector(tiny(voting=1), ("a",), (), None).select(boxes, scores)
    assert found.boxes.tolist() == strips((10, 110), (200, 300)).tolist()


def test_average_precision_worked_by_hand():
    image = annotated(strips((0, 10), (20, 30), (40, 50), (60, 70), (80, 90)), (*"aaaab",), [2])
    # A hit, its duplicate, a difficult object twice, the wrong class, and an overlap of just 0.5.
    boxes = strips((0, 10), (1, 10), (40, 50), (40, 50), (80, 90), (20, 25))
    found = Detections(boxes[::-1], np.zeros(6, int), np.arange(6.0))
    judged = precision.judge(image, found, ["a", "b"])
    assert judged.outcomes[::-1].tolist() == [1, 0, -1, -1, 0, 1]
    curves = precision.curves([judged], "abc", precision.count_objects([image]))
    assert list(curves) == ["a", "b"]
    assert curves["a"].average() == pytest.approx((4 * 1 + 3 * 0.5) / 11)
    assert curves["a"].average(all_points=True) == pytest.approx((1 + 0.5) / 3)
    assert curves["b"].average() == curves["b"].average(all_points=True) == 0


def test_average_precision_matches_the_plain_definitions():
    rng = np.random.default_rng(5)
    scores = rng.random(300)
    hits = rng.random(300) < scores / 2
    judged = precision.Judged(np.zeros(300, int), scores, hits.astype(np.int8))
    curve = precision.curves([judged], "a", Counter(a=100))["a"]
    recalls = np.array([hits[scores >= cut].sum() / 100 for cut in scores])
    precisions = np.array([hits[scores >= cut].mean() for cut in scores])
    best = [precisions[recalls >= level / 100].max(initial=0) for level in range(101)]
    assert curve.average() == pytest.approx(np.mean(best[::10]))
    assert curve.average(all_points=True) == pytest.approx(np.mean(best[1:]))


def test_the_paper_preset_is_the_papers():
    paper = load_detector_config("paper")
    assert (paper.dimensions, paper.shortlist) == (360_000, None)
    assert (paper.step, paper.max_negatives, paper.rounds, paper.suppression) == (1, 20_000, 2, 0.3)
    assert {(one.kind, one.sigma) for one in paper.descriptors} == {
        ("sift", 1.2), ("opponent", 1.2), ("rgb", 1.2)
    }  # fmt: skip


def test_the_default_config_advises_values_that_load(tmp_path):
    for advice in ("{mirror: false, branches: 1}", "components: null", "max_points: null"):
        (tmp_path / "mine.yaml").write_text(advice)
        assert load_detector_config(tmp_path / "mine.yaml") != load_detector_config("default")


@pytest.mark.parametrize("preset", ["paper", "default"])
def test_a_config_survives_being_stored(preset):
    config = load_detector_config(preset)
    assert parse_detector_config(config.to_yaml(), "model") == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wrods: 5", "unknown key 'wrods'. Did you mean 'words'"),
        ("words: 4001", "multiple of 'branches'"),
        ("branches: 25", "must be even"),
        ("descriptors: [{kind: surf, sigma: 1}]", "one of sift, opponent, rgb"),
        ("descriptors: [sift]", "Valid keys: kind, sigma"),
        ("descriptors: [{kind: sift}]", "entries such as"),
        ("knots: [0.1]", "2 to 64"),
        ("proposals: fastest", "Presets: "),
        ("{words: 60000, pyramid: [16]}", "5,000,000 dimensions"),
    ],
)
def test_bad_configs_name_the_file_and_the_cause(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UsageError, match=message) as raised:
        load_detector_config(tmp_path / "mine.yaml")
    assert "mine.yaml" in str(raised.value)


def test_a_few_sweeps_approach_the_solution():
    problem = Problem(tiny(mirror=False, knots=EVERY_SHARE), side=8)
    exact, *rough = (problem.scores(problem.solve(80, 1, max_sweeps=n)) for n in (1000, 1, 4))
    after_one, after_four = (np.abs(scores - exact).mean() for scores in rough)
    assert 0 < after_four < after_one / 3

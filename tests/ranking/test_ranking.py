"""The consensus and learned orders."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import h5py
import numpy as np
import oracles
import pytest
from plain_masks import leaves_under
from scenes import random_boxes, red_among_others, scene

from selsearch_cli import SelsearchError, load_config, propose
from selsearch_cli.annotations.examples import all_examples
from selsearch_cli.boxes import overlaps
from selsearch_cli.evaluation.matches import match_boxes
from selsearch_cli.evaluation.metrics import average_recall
from selsearch_cli.ranking.candidates import distinct, gather
from selsearch_cli.ranking.learned import evidence
from selsearch_cli.ranking.learned import features as box_features
from selsearch_cli.ranking.learned.model_file import load_ranker, save_ranker
from selsearch_cli.ranking.learned.network import ACTIVATION_STEPS, WEIGHT_STEPS
from selsearch_cli.ranking.learned.position_votes import position_votes
from selsearch_cli.ranking.order import forest_of

SHIPPED = load_config(rank="learned").model_path
FIXTURE = Path(__file__).parents[1] / "fixtures" / "ranker-v1.h5"
PHOTO = scene(1, 150, 200, noise=15, n_objects=10)[0]


@pytest.fixture(scope="module")
def forest():
    return forest_of(PHOTO, load_config("turbo"))


def test_distinct_boxes_keep_their_order():
    boxes = random_boxes(0, 3000, side=8)
    kept, box_of = distinct(boxes)
    assert list(map(tuple, kept)) == list(dict.fromkeys(map(tuple, boxes)))
    assert np.array_equal(kept[box_of], boxes)


def test_position_votes_follow_their_formula(forest):
    candidates = gather(forest.trees, 200, 150, load_config("turbo"))
    votes, strongest = position_votes(forest, candidates)
    for box in range(0, len(candidates.boxes), 11):
        x0, y0, x1, y1 = candidates.boxes[box].tolist()
        of_nodes = {}
        for i in np.flatnonzero(candidates.box_of == box):
            hierarchy, node = forest.trees[candidates.nodes[i, 0]].hierarchy, candidates.nodes[i, 1]
            share = leaves_under(hierarchy, node)[forest.labels[hierarchy.segmentation]].mean()
            fill, n = share * 200 * 150 / ((x1 - x0) * (y1 - y0)), hierarchy.n_leaves
            of_nodes[i] = fill / n / (2 * n - 1 - node) if node >= n else 0.2 * fill / n / n
        borders = [x0 == 0, y0 == 0, x1 == 200, y1 == 150]
        prior = (1 / 4 if all(borders) else 0.5 ** sum(borders)) / (3 if y0 == 0 else 1)
        prior *= min(1, 3 * (x1 - x0) / (y1 - y0), 3 * (y1 - y0) / (x1 - x0)) ** 2
        prior /= 1 + ((x0 + x1) / 200 - 1) ** 2 + ((y0 + y1) / 150 - 1) ** 2
        expected = sum(of_nodes.values()) / len(of_nodes) ** 0.5 * prior
        assert votes[box] == pytest.approx(expected, rel=1e-4)
        assert of_nodes[strongest[box]] == pytest.approx(max(of_nodes.values()))


def test_consensus_reorders_the_candidates_and_ignores_the_seed():
    paper, consensus = (propose(PHOTO, "fast", rank=rank) for rank in ("paper", "consensus"))
    assert sorted(paper.boxes.tolist()) == sorted(consensus.boxes.tolist())
    assert np.array_equal(consensus.boxes, propose(PHOTO, "fast", rank="consensus", seed=5).boxes)


def test_the_new_orders_find_real_objects_sooner(shared_data):
    from selsearch_cli.annotations.voc import VocAnnotations

    dataset, recalls = VocAnnotations(shared_data / "VOC2007", "val"), []
    for rank in ("paper", "consensus", "learned"):
        found = (
            propose(one.pixels(), rank=rank, top=100).boxes
            for one in all_examples(None, dataset)[:40]
        )
        best = [match_boxes(dataset[i].boxes, boxes).best for i, boxes in enumerate(found)]
        recalls.append(average_recall(np.concatenate(best)))
    assert min(np.diff(recalls)) > 0.04


def test_learned_boxes_are_distinct_and_keep_their_regions():
    found, candidates = propose(PHOTO, "turbo", rank="learned"), propose(PHOTO, "turbo")
    boxes, originals = (
        list(map(tuple, found.boxes.tolist())),
        set(map(tuple, candidates.boxes.tolist())),
    )
    assert len(set(boxes)) == len(boxes) and set(boxes) > originals
    assert found.boxes.min() >= 0 and (found.boxes[:, 2:] <= (200, 150)).all()
    sources = [tuple(oracles.box_of(found.mask(i))) for i in range(100)]
    assert set(sources) <= originals
    nearness = list(map(oracles.iou, sources, boxes[:100], strict=True))
    assert min(nearness) > 0.1 and 0.6 < np.mean(nearness) < 1


def test_zone_means():
    maps = np.random.default_rng(0).integers(0, 256, (40, 50, evidence.N_MAPS), np.uint8)
    integral = np.pad(maps.cumsum(0).cumsum(1), ((1, 0), (1, 0), (0, 0))).astype(np.int32)
    zones = np.float32([[0, 0, 1, 1], [-0.5, 0.5, 0.5, 2], [0.51, 0, 0.52, 1], [-2, 0, -1, 1]])
    features = np.zeros((1, box_features.N_FEATURES), np.int8)
    box_features._zone_means(integral, np.float32([[6, 10, 26, 30]]), zones, features)
    parts = [maps[10:30, 6:26], maps[20:40, 0:16], maps[10:30, 16:17], maps[:1, :1] * 0]
    expected = np.concatenate([part.mean(axis=(0, 1)) for part in parts]) - 128
    np.testing.assert_allclose(features[0, 44 : 44 + len(expected)], expected, atol=1.001)


def test_agreement_points_to_the_neighbours():
    boxes, weights = random_boxes(1, 200, side=30), np.full(200, 1 / 200)
    _, log_neighbours, offsets = box_features._agreement(boxes, weights)
    cover = np.maximum(overlaps(boxes, boxes) - 0.6, 0)
    np.testing.assert_allclose(log_neighbours, np.log(1000 * cover.sum(axis=1)) - 9, atol=0.02)
    for i, box in enumerate(boxes):
        shifts = (boxes - box) / np.tile(box[2:] - box[:2], 2)
        means = np.c_[cover[i] @ shifts, cover[i] @ abs(shifts)].ravel() / cover[i].sum()
        np.testing.assert_allclose(offsets[:, i], 25 * means, atol=0.01)


def test_evidence_marks_a_square():
    image = np.full((60, 80, 3), 40, np.uint8)
    image[20:44, 24:56] = (250, 30, 30)
    strategy = {"colour_spaces": "RGB", "similarities": "S", "k": 50, "sigma": 0}
    maps = evidence.evidence_maps(forest_of(image, load_config({"strategies": [strategy]})))
    square, vertical, horizontal = np.zeros((3, 60, 80), bool)
    square[20:44, 24:56] = vertical[20:44, [23, 24, 55, 56]] = horizontal[
        [19, 20, 43, 44], 24:56
    ] = True
    extent = square.mean() ** 0.5
    for channel, where in (
        (3, vertical),
        (4, horizontal),
        (8, vertical),
        (9, horizontal),
        (10, square),
    ):
        assert np.array_equal(maps[..., channel] > 0, where), channel
    assert maps[..., 8].max() == pytest.approx(500 * extent, abs=1)
    assert maps[..., 10].max() == pytest.approx(510 * extent, abs=1)
    assert maps[square, 7].min() > 250 > 150 > maps[~square, 7].max()


def test_the_network_is_exact():
    network = load_ranker(SHIPPED)
    features = np.random.default_rng(0).integers(-60, 60, (50, box_features.N_FEATURES), np.int8)
    values = features.astype(float)
    for layer, (weights, biases) in enumerate(zip(network.weights, network.biases, strict=True)):
        values = np.rint(np.maximum(values, 0)) if layer else values
        values = values @ weights.astype(float) + biases.astype(float) * ACTIVATION_STEPS
    assert np.array_equal(network(features), values / ACTIVATION_STEPS)
    assert SHIPPED.stat().st_size < 1e6


def test_a_model_is_read_again_when_it_changes(tmp_path):
    path, network = tmp_path / "model.h5", load_ranker(SHIPPED)
    save_ranker(path, network, "", "")
    before = propose(PHOTO, rank="learned", model=path).boxes
    assert np.array_equal(before, propose(PHOTO, rank="learned").boxes)
    save_ranker(path, network._replace(biases=tuple(-one for one in network.biases)), "", "")
    assert not np.array_equal(before, propose(PHOTO, rank="learned", model=path).boxes)


def test_a_wrong_model_is_a_clear_error(tmp_path):
    with pytest.raises(SelsearchError, match="no such file"):
        propose(PHOTO, rank="learned", model=tmp_path / "absent.h5")
    with pytest.raises(SelsearchError, match=r"is a proposals file. Give a ranker model"):
        propose(PHOTO, rank="learned", model=FIXTURE.with_name("proposals-v1.h5"))
    (tmp_path / "cut.h5").write_bytes(SHIPPED.read_bytes())
    with h5py.File(tmp_path / "cut.h5", "r+") as file:
        del file["layers/2"]
    with pytest.raises(SelsearchError, match="is damaged"):
        propose(PHOTO, rank="learned", model=tmp_path / "cut.h5")


def test_a_stored_model_of_format_1_still_works():
    """It was trained to find red rectangles among others, so its features must keep their sense."""
    network = load_ranker(FIXTURE)
    assert [one.shape for one in network.weights] == [(392, 128), (128, 96), (96, 22)]
    assert round(float(network.weights[0].sum(dtype=float) * WEIGHT_STEPS)) == 32869
    best = []
    for seed in range(100, 110):
        image, red = red_among_others(seed)
        best.append(
            overlaps(red, propose(image, "turbo", rank="learned", model=FIXTURE, top=3).boxes).max()
        )
    assert np.mean(best) > 0.75


def test_a_model_copied_over_with_its_old_time_is_read_again(tmp_path):
    path = tmp_path / "model.h5"
    path.write_bytes(SHIPPED.read_bytes())
    before, status = load_ranker(path), path.stat()
    with h5py.File(path, "r+") as file:
        file["layers/0/biases"][0] += 1
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert load_ranker(path).biases[0][0] == before.biases[0][0] + 1 / WEIGHT_STEPS


def test_a_model_serves_only_its_own_order():
    semantic = load_config(rank="semantic").model_path
    assert semantic.stat().st_size < 5e6
    with pytest.raises(SelsearchError, match="Use it with --rank semantic"):
        propose(PHOTO, model=semantic)
    with pytest.raises(SelsearchError, match="Use it with --rank learned"):
        propose(PHOTO, rank="semantic", model=SHIPPED)
    assert load_config(load_config(rank="semantic"), model="mine.h5").rank == "semantic"
    assert load_config(load_config(model="mine.h5"), rank="semantic").model is None


def test_the_semantic_order_names_its_missing_extra(selsearch, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(SelsearchError, match=r"needs selsearch-cli\[semantic\]"):
        propose(PHOTO, rank="semantic")
    cv2.imwrite(str(tmp_path / "photo.png"), PHOTO)
    refusal = selsearch("run", tmp_path, "--rank", "semantic", "-o", tmp_path / "out.h5", status=1)
    assert "pip install torch transformers" in refusal.stderr


def test_the_learned_order_imports_none_of_that_extra():
    code = (
        "import sys, numpy, selsearch_cli as s; s.run, s.train_ranker;"
        "s.propose(numpy.eye(64), rank='learned');"
        "assert not {'torch', 'transformers', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

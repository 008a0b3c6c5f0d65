"""`selsearch tune` and `selsearch ranker train`."""

import itertools
import json

import numpy as np
import pytest
from PIL import Image
from scenes import red_among_others
from scipy import sparse

from selsearch_cli import load_config, propose
from selsearch_cli.annotations.coco import CocoAnnotations
from selsearch_cli.annotations.examples import draw_examples
from selsearch_cli.config import Strategy
from selsearch_cli.evaluation.matches import match_boxes
from selsearch_cli.ranking.learned import perceptron
from selsearch_cli.ranking.learned.network import N_OUTPUTS, split_outputs
from selsearch_cli.sources.listing import list_images
from selsearch_cli.sources.mapping import ImageMapper
from selsearch_cli.tuning.measurements import Measurements, measure_strategies
from selsearch_cli.tuning.selection import Budget, select
from selsearch_cli.tuning.tune import as_groups

GRID = """
strategies: [{colour_spaces: [RGB, I], similarities: [CTSF, F], k: [60, 40000], min_region: 30}]
min_side: 10
"""

pytestmark = pytest.mark.usefixtures("in_this_process")


def write_red_dataset(folder, count):
    (folder / "images").mkdir()
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "red"}]}
    for i in range(count):
        image, ((x0, y0, x1, y1),) = red_among_others(i)
        Image.fromarray(image).save(folder / "images" / f"{i}.png")
        coco["images"].append({"id": i, "file_name": f"{i}.png", "width": 160, "height": 120})
        box = list(map(int, (x0, y0, x1 - x0, y1 - y0)))
        coco["annotations"].append({"id": i + 1, "image_id": i, "category_id": 1, "bbox": box})
    (folder / "red.json").write_text(json.dumps(coco))
    (folder / "grid.yaml").write_text(GRID)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("red")
    write_red_dataset(folder, 30)
    return folder


def arguments(data, output):
    return data / "images", "--coco", data / "red.json", "-j", 1, "-o", output


def table(printed):
    rows = [line.split() for line in printed.splitlines()[-3:]]
    return {name: list(map(float, cells)) for name, *cells in rows}


def test_candidates_find_what_each_strategy_finds_alone(data):
    dataset, grid = CocoAnnotations(data / "red.json"), load_config(data / "grid.yaml")
    examples = draw_examples(list_images([data / "images"]), dataset, 7, 0).training
    candidates = measure_strategies(grid, examples, ImageMapper(1))
    for row, strategy in enumerate(grid.hierarchies):
        config = type(grid)(as_groups([strategy]), min_side=10)
        alone = [propose(example.pixels(), config).boxes for example in examples]
        best = [
            match_boxes(one.objects.boxes, boxes).best
            for one, boxes in zip(examples, alone, strict=True)
        ]
        np.testing.assert_allclose(candidates.best[row], np.concatenate(best), rtol=1e-6)
        n_boxes = candidates.proposes[[row]].nnz * candidates.box_share
        assert n_boxes == pytest.approx(np.mean(list(map(len, alone))))
    # One scale, three stages for each of 2 graphs and of 4 segmentations, and 8 trees.
    assert candidates.needs.shape == (8, 1 + 3 * 2 + 3 * 4 + 8)
    assert (candidates.milliseconds > 0).all()


def made_up_candidates(best, segmentations, n_boxes=10):
    """Each segmentation takes 10 ms, and each strategy 1 ms."""
    strategies = [Strategy(1, "I", 1, 8, k, 1, str(i)) for i, k in enumerate(segmentations)]
    needs = np.hstack([np.equal.outer(segmentations, range(9)), np.eye(len(best), dtype=bool)])
    milliseconds = np.r_[np.full(9, 10.0), np.ones(len(best))]
    proposes = sparse.csr_array(np.eye(len(best), dtype=bool).repeat(n_boxes, axis=1))
    classes = np.zeros(len(best[0]))
    return Measurements(strategies, classes, np.float32(best), needs, milliseconds, proposes, 1.0)


def test_shared_work_is_paid_once():
    best = [[0.9, 0.9, 0, 0], [0.7, 0, 0, 0], [0, 0.7, 0, 0], [0, 0, 0.7, 0.1]]
    candidates = made_up_candidates(best, [0, 1, 1, 1])
    assert sorted(select(candidates, "mabo", Budget(np.inf, 13))) == [1, 2, 3]
    assert sorted(select(candidates, "mabo", Budget(20, np.inf))) == [0, 3]
    assert select(candidates, "mabo", Budget(np.inf, 5)) == []


def test_the_objectives_differ():
    candidates = made_up_candidates([[0.49, 0.49], [0.8, 0]], [0, 0])
    assert select(candidates, "mabo", Budget(10, np.inf)) == [0]
    assert select(candidates, "ar", Budget(10, np.inf)) == [1]


@pytest.mark.parametrize("seed", range(4))
def test_the_choice_is_near_the_best_of_all(seed):
    best, segmentations = np.random.default_rng(seed).random((9, 40)), np.arange(9) // 3
    candidates = made_up_candidates(best, segmentations)
    chosen = select(candidates, "mabo", Budget(40, 25))
    fitting = [
        list(subset)
        for size in range(1, 5)
        for subset in itertools.combinations(range(9), size)
        if 10 * len(set(segmentations[list(subset)])) + size <= 25
    ]
    assert sorted(chosen) in fitting
    assert best[chosen].max(0).mean() > 0.98 * max(best[one].max(0).mean() for one in fitting)


def test_held_out_images_are_not_learned_from(data):
    images, annotations = list_images([data / "images"]), CocoAnnotations(data / "red.json")
    for count, n_held_out in ((5, 1), (10, 2)):
        learning, held_out, _ = draw_examples(images, annotations, count, 0)
        assert len(held_out) == n_held_out and len(set(map(str, [*learning, *held_out]))) == count


def test_tune_writes_a_config_that_run_takes(data, selsearch, tmp_path):
    output, options = tmp_path / "tuned.yaml", ("--grid", data / "grid.yaml", "--max-boxes", 60)
    printed = selsearch("tune", *arguments(data, output), *options).stdout
    assert "On 6 held-out images" in printed
    boxes, _, mabo, *_ = table(printed)["tuned"]
    assert boxes < 75 and mabo > 0.9
    config = load_config(output)
    assert set(config.hierarchies) < set(load_config(data / "grid.yaml").hierarchies)
    assert config.min_side == 10 and 60 in {one.k for one in config.hierarchies}
    selsearch("run", data / "images" / "0.png", "-c", output, "-o", tmp_path / "out.h5")


def test_tune_refuses_clearly(data, selsearch, tmp_path):
    output, grid = tmp_path / "mine.yaml", ("--grid", data / "grid.yaml")
    refusal = selsearch("tune", *arguments(data, output), *grid, "--max-ms", 1e-4, status=1)
    assert "Raise --max-boxes or --max-ms" in refusal.stderr and not output.exists()
    output.write_text("my own work")
    assert "--overwrite" in selsearch("tune", *arguments(data, output), status=1).stderr
    assert output.read_text() == "my own work"
    (tmp_path / "few.txt").write_text("0\n1\n")
    few = selsearch(
        "tune", *arguments(data, tmp_path / "x"), "--list", tmp_path / "few.txt", status=1
    )
    assert "Only 2 images" in few.stderr


def test_a_trained_ranker_puts_the_annotated_kind_first(data, selsearch, tmp_path):
    model = tmp_path / "ranker.h5"
    printed = selsearch("ranker", "train", *arguments(data, model), "-c", "turbo").stdout
    assert "Trained on 24 images" in printed and set(table(printed)) >= {"consensus", "learned"}

    def first_box(**order):
        scenes = map(red_among_others, range(200, 215))
        best = [
            match_boxes(red, propose(image, "turbo", top=1, **order).boxes).best
            for image, red in scenes
        ]
        return np.mean(best)

    assert first_box(rank="learned", model=model) > 0.75 > 0.5 > first_box()
    selsearch("ranker", "train", *arguments(data, data / "red.json"), status=1)


def test_the_moves_learn_both_of_two_answers():
    random = np.random.default_rng(0)
    features = random.integers(-50, 50, (4000, 6), np.int8)
    overlaps = np.where(features[:, 0] > 0, 0.85, 0.1).astype(np.float32)
    offsets = np.float32(random.choice([-0.2, 0.2], (4000, 1)) * [1, 0, 0, 0])
    outputs = perceptron.fit(features, offsets, overlaps, seed=0)(np.int8([[30] * 6, [-30] * 6]))
    assert outputs.shape == (2, N_OUTPUTS)
    scores, _, _, moves = split_outputs(outputs)
    assert 1 / (1 + np.exp(-scores)) == pytest.approx([0.75, 0], abs=0.05)
    for answer in (-0.2, 0.2):
        assert abs(moves[0] - [answer, 0, 0, 0]).max(axis=1).min() < 0.03

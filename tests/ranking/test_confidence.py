"""The confidence of the consensus and learned orders."""

import cv2
import numpy as np
import pytest
from scenes import scene
from skimage import data

from selsearch_cli import ProposalFile, propose
from selsearch_cli.annotations.examples import all_examples
from selsearch_cli.annotations.voc import VocAnnotations
from selsearch_cli.boxes import overlaps
from selsearch_cli.ranking.confidence import _median_step

ORDERS = ["consensus", "learned"]
PHOTO = scene(1, 150, 200, noise=15, n_objects=10)[0]
RANDOM = np.random.default_rng(0)
EMPTY = {
    "blank": np.full((300, 400, 3), 200, np.uint8),
    "noise": RANDOM.integers(0, 256, (300, 400, 3), np.uint8),
    "grey noise": RANDOM.integers(0, 256, (300, 400), np.uint8),
    "faint noise": RANDOM.normal(128, 4, (300, 400, 3)).astype(np.uint8),
}


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (2, 3), (3, 3), (4, 40)])
def test_noise_is_the_median_step_along_rows(shape):
    rows = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    expected = np.median(abs(rows.astype(int) - np.roll(rows, 1, axis=1)))
    assert _median_step(rows, np.zeros(256, np.int64)) == expected


def test_the_papers_order_has_none():
    assert propose(PHOTO, "fast").confidence is None


@pytest.mark.parametrize("rank", ORDERS)
@pytest.mark.parametrize("preset", ["turbo", "balanced", "fast"])
def test_empty_images_score_low(rank, preset):
    assert propose(data.astronaut(), preset, rank=rank).confidence.max() > 0.3
    for name, image in EMPTY.items():
        assert propose(image, preset, rank=rank).confidence.max() < 0.15, name


@pytest.mark.parametrize("rank", ORDERS)
def test_it_does_not_depend_on_top(rank):
    photo = data.astronaut()
    whole = propose(photo, rank=rank, top=10**6).confidence
    for top in (1, 30, 2000, 7000):
        assert np.array_equal(propose(photo, rank=rank, top=top).confidence, whole[:top])


@pytest.mark.parametrize("rank", ORDERS)
def test_it_is_about_the_share_of_hits_on_real_photos(rank, shared_data):
    confidence, hits = [], []
    for example in all_examples(None, VocAnnotations(shared_data / "VOC2007", "val"))[:40]:
        found = propose(example.pixels(), rank=rank)
        confidence.append(found.confidence)
        hits.append(overlaps(example.objects.boxes, found.boxes).max(axis=0) >= 0.5)
    for places in (slice(100), slice(1500, None)):
        sure, hit = (np.concatenate([one[places] for one in all_]) for all_ in (confidence, hits))
        assert 0.5 < sure.mean() / hit.mean() < 2
        assert sure[hit].mean() > 1.5 * sure[~hit].mean()


@pytest.mark.parametrize("rank", ORDERS)
def test_a_file_holds_the_same_values(rank, selsearch, tmp_path):
    cv2.imwrite(str(tmp_path / "photo.png"), PHOTO[..., ::-1])
    selsearch("run", tmp_path / "photo.png", "--rank", rank, "-o", tmp_path / "out.h5")
    with ProposalFile(tmp_path / "out.h5") as file:
        assert np.array_equal(file.read(0).confidence, propose(PHOTO, rank=rank).confidence)

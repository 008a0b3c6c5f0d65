"""The exact output of each preset and order. It must not change within an algorithm version."""

import hashlib

import numpy as np
import pytest
from skimage import data

from selsearch_cli import propose
from selsearch_cli.search import ALGORITHM_VERSION

# When a change is meant to give other arrays, raise ALGORITHM_VERSION, and then renew these.
PINNED_VERSION = 3
DIGESTS = {
    ("single", "paper"): "4ccbec2a650271f2",
    ("single", "consensus"): "64eee0f0690a2db1",
    ("single", "learned"): "96504cfd4f5aa0e3",
    ("fast", "paper"): "19df465a22bd221c",
    ("fast", "consensus"): "e1667eb1f08b479a",
    ("fast", "learned"): "d8cd502b56fb0e55",
    ("quality", "paper"): "3f72a57f954c05d8",
    ("quality", "consensus"): "765329cb31c52c50",
    ("quality", "learned"): "476ac1ddeb8fa231",
    ("turbo", "paper"): "39158a329c1f008d",
    ("turbo", "consensus"): "12177b42041992d5",
    ("turbo", "learned"): "6bd46800be6da467",
    ("balanced", "paper"): "88ae63dc43d1e069",
    ("balanced", "consensus"): "456ffdd8ed5a5e97",
    ("balanced", "learned"): "1b006ea8e7f25a91",
}
# The learned order takes logarithms, whose last bit can differ between CPU types. That can swap
# two late boxes, so only its first ones are pinned.
FIRST_LEARNED = 20


def digest_of(preset, rank):
    digest = hashlib.sha256()
    # One photo is searched as it is, and the other is above `max_megapixels`.
    for photo in (data.astronaut()[:240, 100:420], data.coffee().repeat(2, 0).repeat(2, 1)):
        found = propose(photo, preset, rank=rank, seed=7)
        first = slice(FIRST_LEARNED if rank == "learned" else None)
        for array in (found.boxes[first], found.scores[first], found.mask(3)):
            digest.update(np.ascontiguousarray(array))
    return digest.hexdigest()[:16]


@pytest.mark.parametrize(("preset", "rank"), DIGESTS)
def test_results_change_only_with_the_algorithm_version(preset, rank):
    assert (ALGORITHM_VERSION, digest_of(preset, rank)) == (PINNED_VERSION, DIGESTS[preset, rank])

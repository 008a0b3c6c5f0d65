"""The exact output of each preset and order. It must not change within an algorithm version."""

import hashlib

import numpy as np
import pytest
from skimage import data

from selsearch_cli import propose
from selsearch_cli.search import ALGORITHM_VERSION

# When a change is meant to give other arrays, raise ALGORITHM_VERSION, and then renew these.
PINNED_VERSION = 2
DIGESTS = {
    ("single", "paper"): "4ccbec2a650271f2",
    ("single", "consensus"): "552ce96ae75e8475",
    ("single", "learned"): "8b503f4ea4ab79cd",
    ("fast", "paper"): "19df465a22bd221c",
    ("fast", "consensus"): "a767022ffa6fed37",
    ("fast", "learned"): "b636366c15c19e75",
    ("quality", "paper"): "3f72a57f954c05d8",
    ("quality", "consensus"): "c13af500100b6249",
    ("quality", "learned"): "b3249b02a5568c4a",
    ("turbo", "paper"): "aeaa636ab97029ca",
    ("turbo", "consensus"): "f12e3f4101d319fe",
    ("turbo", "learned"): "3f4baf4086b8a40f",
    ("balanced", "paper"): "fe70333cf6bacdf5",
    ("balanced", "consensus"): "8ad5cbb454e55de2",
    ("balanced", "learned"): "4b50f099f4dce8f1",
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

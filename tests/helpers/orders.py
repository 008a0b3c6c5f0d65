"""Every order, as a test's parameter."""

from importlib.util import find_spec

import pytest

from selsearch_cli.config import RANKS

_WITHOUT_EXTRA = pytest.mark.skipif(
    not find_spec("transformers"), reason="needs the semantic extra: `make test-semantic`"
)
ORDERS = [pytest.param(rank, marks=[_WITHOUT_EXTRA] * (rank == "semantic")) for rank in RANKS]

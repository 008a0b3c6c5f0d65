"""Ranked object boxes and regions by Selective Search.

>>> from selsearch_cli import propose
>>> found = propose("photo.jpg", top=10)
>>> found.boxes.shape, found.scores.shape, found.mask(0).shape
((10, 4), (10,), (100, 150))
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from selsearch_cli.api import propose
    from selsearch_cli.config import Config, load_config
    from selsearch_cli.errors import SelsearchError
    from selsearch_cli.proposals import Proposals
    from selsearch_cli.store.reader import ProposalFile, open_proposals

__all__ = [
    "Config",
    "ProposalFile",
    "Proposals",
    "SelsearchError",
    "load_config",
    "open_proposals",
    "propose",
]

# Resolved on first use, so that `selsearch --help` loads neither numba nor OpenCV.
_HOMES = {
    "Config": "config",
    "ProposalFile": "store.reader",
    "Proposals": "proposals",
    "SelsearchError": "errors",
    "load_config": "config",
    "open_proposals": "store.reader",
    "propose": "api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

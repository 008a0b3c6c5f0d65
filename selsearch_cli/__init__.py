"""Ranked object boxes and regions by Selective Search.

>>> from selsearch_cli import propose
>>> found = propose("photo.jpg", top=10)
>>> found.boxes.shape, found.scores.shape, found.mask(0).shape
((10, 4), (10,), (100, 150))
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from selsearch_cli.annotations.opening import open_annotations as open_annotations
    from selsearch_cli.api import propose as propose
    from selsearch_cli.config import Config as Config
    from selsearch_cli.config import load_config as load_config
    from selsearch_cli.detector.model import Detector as Detector
    from selsearch_cli.detector.model import load_detector as load_detector
    from selsearch_cli.detector.running import run_detector as run_detector
    from selsearch_cli.detector.training import train_detector as train_detector
    from selsearch_cli.errors import SelsearchError as SelsearchError
    from selsearch_cli.evaluation.evaluate import evaluate as evaluate
    from selsearch_cli.export.writing import export_proposals as export_proposals
    from selsearch_cli.parallel.outcome import Outcome as Outcome
    from selsearch_cli.parts.commands import train_parts as train_parts
    from selsearch_cli.parts.model import PartModel as PartModel
    from selsearch_cli.parts.model import load_parts as load_parts
    from selsearch_cli.parts.running import run_parts as run_parts
    from selsearch_cli.proposals import Proposals as Proposals
    from selsearch_cli.ranking.learned.training import train_ranker as train_ranker
    from selsearch_cli.runs.merge import merge as merge
    from selsearch_cli.runs.own_results import write_proposals as write_proposals
    from selsearch_cli.runs.run import run as run
    from selsearch_cli.sources.listing import list_images as list_images
    from selsearch_cli.store.reader import ProposalFile as ProposalFile
    from selsearch_cli.store.reader import open_proposals as open_proposals
    from selsearch_cli.tuning.tune import tune as tune
    from selsearch_cli.view.report import report as report
    from selsearch_cli.view.show import show as show

# Resolved on first use, so that `selsearch --help` loads neither numba nor OpenCV.
_HOMES = {
    "Config": "config",
    "Detector": "detector.model",
    "Outcome": "parallel.outcome",
    "PartModel": "parts.model",
    "ProposalFile": "store.reader",
    "Proposals": "proposals",
    "SelsearchError": "errors",
    "evaluate": "evaluation.evaluate",
    "export_proposals": "export.writing",
    "list_images": "sources.listing",
    "load_config": "config",
    "load_detector": "detector.model",
    "load_parts": "parts.model",
    "merge": "runs.merge",
    "open_annotations": "annotations.opening",
    "open_proposals": "store.reader",
    "propose": "api",
    "report": "view.report",
    "run": "runs.run",
    "run_detector": "detector.running",
    "run_parts": "parts.running",
    "show": "view.show",
    "train_detector": "detector.training",
    "train_parts": "parts.commands",
    "train_ranker": "ranking.learned.training",
    "tune": "tuning.tune",
    "write_proposals": "runs.own_results",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

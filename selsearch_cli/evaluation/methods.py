"""What `eval` scores: proposals files and results files, behind one interface."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from selsearch_cli.annotations.base import Annotations
from selsearch_cli.annotations.pairing import Pairing, pair_chosen, pair_own
from selsearch_cli.config import Config, load_config
from selsearch_cli.errors import UsageError
from selsearch_cli.evaluation.results import NO_RESULTS, read_results
from selsearch_cli.proposals import Proposals
from selsearch_cli.store.reader import ProposalFile

log = logging.getLogger(__name__)


class Method(NamedTuple):
    """One file's boxes for annotated images, which go by their indices in the annotations.

    `pairings` fit each image's objects, and `names` are the images' own. `scan` gives the boxes
    of images in turn, as displayed and after `selection`.
    `config` is None for another program's results.
    """

    label: str
    pairings: dict[int, Pairing]
    names: dict[int, str]
    scan: Callable[[list[int]], Iterator[Proposals]]
    selection: Mapping[str, Any]
    n_unannotated: int = 0
    config: Config | None = None


def methods_of(
    files: Sequence[ProposalFile | Path],
    annotations: Annotations,
    regions: bool = False,
    selection: Mapping[str, Any] | None = None,
) -> list[Method]:
    """A path is a COCO results file. Such a file leaves out images in which nothing was found, so
    it is scored on the images of the proposals files or, without any, on all annotated ones."""
    selection = selection or {}
    ours = {
        place: _stored(file, annotations, regions, selection)
        for place, file in enumerate(files)
        if isinstance(file, ProposalFile)
    }
    methods = []
    for place, file in enumerate(files):
        if isinstance(file, ProposalFile):
            methods.append(ours[place])
        elif regions:
            raise UsageError(f"{file} is scored by its boxes. Leave it out, or else --regions.")
        else:
            methods.append(_results(file, annotations, list(ours.values()), selection))
    return methods


def _stored(
    file: ProposalFile, annotations: Annotations, regions: bool, selection: Mapping[str, Any]
) -> Method:
    if regions and not file.config.regions:
        raise UsageError(f"{file.path} holds no regions. Make it again without --no-regions.")
    pairing = pair_chosen(file, annotations)
    positions = pairing.positions

    def scan(indices: list[int]) -> Iterator[Proposals]:
        found = file.scan([positions[index] for index in indices], regions=regions)
        return (one.select(**selection) for one in found) if selection else found

    return Method(
        label=str(file.path),
        pairings=dict.fromkeys(positions, pairing),
        names={index: file.names[position] for index, position in positions.items()},
        scan=scan,
        selection=selection,
        n_unannotated=len(file) - len(set(positions.values())),
        config=file.config,
    )


def _results(
    path: Path, annotations: Annotations, beside: Sequence[Method], selection: Mapping[str, Any]
) -> Method:
    results, config = read_results(path, annotations), load_config()
    pairings = {index: one for method in beside for index, one in method.pairings.items()}
    names = {index: name for method in beside for index, name in method.names.items()}
    if not beside:
        # The results and the annotations share a frame, so the images matter only for their sizes.
        own = pair_own(annotations, look_at_images=not annotations.states_sizes)
        pairings, names = dict.fromkeys(own.positions, own), dict(enumerate(annotations.names))
    if n_empty := len(pairings.keys() - results.keys()):
        log.warning(
            "%s has no box in %d of %d images, so their objects count as missed.",
            path, n_empty, len(pairings),
        )  # fmt: skip
    others = {**selection}
    least_score = others.pop("min_confidence", None)

    def found(index: int) -> Proposals:
        (boxes, scores, _), pairing = results.get(index, NO_RESULTS), pairings[index]
        geometry = pairing.geometry(index)
        size = (geometry.width, geometry.height) if geometry.width else None
        width, height = size or annotations.stated_size(index)
        if "max_area" in others and not width * height and len(boxes):
            raise UsageError(f"--max-area needs the size of {names[index]}, which is not stated.")
        boxes = geometry.displayed_boxes(boxes, pairing.frame(index))
        ranked = Proposals(boxes, scores, width, height, config)
        return (ranked if least_score is None else ranked[scores >= least_score]).select(**others)

    return Method(str(path), pairings, names, partial(map, found), selection)

"""What a proposals file holds, in figures. No box is read for it."""

import logging
import re
from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Any

from selsearch_cli._support.files import size_of
from selsearch_cli._support.text import count, in_units, printable, table
from selsearch_cli.config import KEPT
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.search.scaling import working_size
from selsearch_cli.sources.mapping import outcome_of
from selsearch_cli.store.reader import ProposalFile

log = logging.getLogger(__name__)

MOST_FAILURES_SHOWN = 20
_REGIONS_STORED = {True: "stored", KEPT: "only the boxes' own masks", False: "not stored"}


def summarise(file: ProposalFile) -> dict[str, Any]:
    """Plain values, fit for JSON. Boxes per image are over the images that did not fail."""
    header, config = file.header, file.config
    counts = file.box_counts[file.widths > 0]
    return {
        "file": str(file.path),
        "bytes": file.path.stat().st_size,
        "software": file.software,
        "format_version": file.format_version,
        "algorithm_version": header.algorithm_version,
        "image_folder": header.folder or None,
        "shard": str(header.shard) if header.shard else None,
        "images": len(file),
        "failed": len(file.failures),
        "reduced": count_reduced(file),
        "boxes": int(counts.sum()),
        "boxes_per_image": float(counts.mean()) if len(counts) else 0.0,
        "fewest_boxes": int(counts.min()) if len(counts) else 0,
        "most_boxes": int(counts.max(initial=0)),
        "regions": config.regions,
        "confidence": file.has_confidence,
        "strategies": len(config.hierarchies),
        "preset": header.preset,
        "top": config.top,
        "seed": config.seed,
        "rank": config.rank,
        "uses_box_labels": bool(config.model_path),
        "model_sha256": header.model_digest or None,
        "backbone": header.backbone or None,
        "backbone_revision": header.backbone_revision or None,
        "config": config.as_dict(),
        "failures": file.failures,
    }


def describe(file: ProposalFile) -> Outcome:
    """What `selsearch info` prints."""
    facts, header = summarise(file), file.header
    labels = "uses no box labels"
    if facts["uses_box_labels"]:
        labels = f"a model trained on box labels, SHA-256 {facts['model_sha256']}"
    rows = {
        "File": f"{file.path}, {in_units(facts['bytes'])}",
        "Made by": "{software}, format {format_version}, algorithm {algorithm_version}",
        "Folder": facts["image_folder"],
        "Shard": facts["shard"],
        "Images": "{images:,} ({failed:,} failed, {reduced:,} reduced for the search)",
        "Boxes": "{boxes:,} ({boxes_per_image:,.1f} per image, {fewest_boxes:,} to {most_boxes:,})",
        "Regions": _REGIONS_STORED[facts["regions"]],
        "Confidence": "stored" if facts["confidence"] else "none",
        "Order": f"{facts['rank']} ({labels})",
        "Backbone": header.backbone and f"{header.backbone} at {header.backbone_revision}",
        "Strategies": str(facts["strategies"]),
    }
    for key in ("Made by", "Images", "Boxes"):
        rows[key] = rows[key].format_map(facts)
    config = file.config.to_yaml().splitlines()
    if facts["preset"]:  # its strategies can fill several screens
        rows["Strategies"] += f" (see `selsearch config {facts['preset']}`)"
        config = [line for line in config if not re.match(r"\w*strategies:|[- ]", line)]
    lines = [table((row for row in rows.items() if row[1]), "left")]
    lines += ["", "Config", *(f"  {line}" for line in config)]
    if failures := [printable(f"  {name}: {reason}") for name, reason in file.failures.items()]:
        lines += ["", "Failed", *failures[:MOST_FAILURES_SHOWN]]
        if len(failures) > MOST_FAILURES_SHOWN:
            lines.append(f"  and {len(failures) - MOST_FAILURES_SHOWN:,} more; --json lists all")
    return Outcome(figures=facts, text="\n".join(lines))


def conclude(output: Path, seconds: float) -> Outcome:
    """Say what a file that was just written holds."""
    with ProposalFile(output) as file:
        log.info(
            "%s: %s, %s, %s, in %s.",
            output,
            count(len(file), "image"),
            count(int(file.box_counts.sum()), "box", "boxes"),
            in_units(size_of(output)),
            f"{seconds:.1f} s" if seconds < 60 else timedelta(seconds=round(seconds)),
        )
        if reduced := count_reduced(file):
            log.info(
                "%s reduced to %g megapixels for the search; boxes are in full-size pixels. "
                "For small objects, give --object-size MIN:MAX.",
                count(reduced, "image was", "images were"),
                file.config.max_megapixels,
            )
        if len(with_more := file.column("bands_left_out").nonzero()[0]):
            log.info(
                "%s more bands than were searched, such as %s. The first three were used (of two, "
                "the first); choose others with --bands.",
                count(len(with_more), "image has", "images have"),
                file.names[with_more[0]],
            )
        return outcome_of(len(file), file.failures)


def count_reduced(file: ProposalFile) -> int:
    """How many images were searched below their full size."""
    sizes = Counter(zip(file.widths.tolist(), file.heights.tolist(), strict=True))
    limit = None if file.config.is_tiled else file.config.max_megapixels
    return sum(n for size, n in sizes.items() if working_size(*size, limit) != size)

"""Scores as a text table, with a column for each file."""

from collections.abc import Sequence
from typing import Any

from selsearch_cli._support.text import printable, table
from selsearch_cli.evaluation.scores import Scores

_SIZE_HEADINGS = {
    "small": "Small objects (under 32x32)",
    "medium": "Medium objects",
    "large": "Large objects (from 96x96)",
}


def score_table(all_scores: Sequence[Scores]) -> str:
    summaries = [scores.summary() for scores in all_scores]
    unit = "regions" if all_scores[0].regions else "boxes"
    sections = {"": [_overall(summary, unit) for summary in summaries]}
    for size, heading in _SIZE_HEADINGS.items():
        sections[heading] = [_figures(summary["sizes"].get(size)) for summary in summaries]
    sections["ABO by class"] = [
        {name: f"{value:.3f}" for name, value in summary["abo"].items()} for summary in summaries
    ]

    rows = [["", *(scores.label for scores in all_scores)]]
    for heading, columns in sections.items():
        names = dict.fromkeys(name for column in columns for name in column)
        rows += [[""], [heading]] if heading and names else []
        rows += [[f"  {name}", *(one.get(name, "-") for one in columns)] for name in names]
    notes = dict.fromkeys(str(scores.left_out) for scores in all_scores if scores.left_out)
    advice = [
        printable(f"{one['file']}: " * (len(summaries) > 1) + one["advice"])
        for one in summaries
        if one.get("advice")
    ]
    return "\n\n".join([all_scores[0].protocol, table(rows), *notes, *advice])


def _overall(summary: dict[str, Any], unit: str) -> dict[str, str]:
    return {
        "images": f"{summary['images']:,}",
        "  of which failed": f"{summary['failed_images']:,}",
        "not annotated": f"{summary['unannotated_images']:,}",
        "objects left out": f"{summary['left_out']['objects']:,}",
        f"{unit} per image": f"{summary['boxes_per_image']:,.1f}",
        **_figures(summary),
        "AR with all": f"{summary['ar_all']:.3f}",
        **(_precision(summary) if "precision" in summary else {}),
    }


def _precision(summary: dict[str, Any]) -> dict[str, str]:
    rows = {"precision": summary["precision"], "  lost to repeats": summary["repeats"]}
    rows |= {f"precision@{count}": value for count, value in summary["precision_at"].items()}
    return {name: f"{value:.3f}" for name, value in rows.items()}


def _figures(figures: dict[str, Any] | None) -> dict[str, str]:
    if figures is None:
        return {}
    spread = {"  SD over classes": f"{figures['mabo_std']:.3f}"} if "mabo_std" in figures else {}
    return {
        "objects": f"{figures['objects']:,}",
        "MABO": f"{figures['mabo']:.3f}",
        **spread,
        "recall": f"{figures['recall']:.3f}",
        **{f"AR@{count}": f"{value:.3f}" for count, value in figures["ar"].items()},
    }

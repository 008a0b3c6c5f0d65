"""Scores as a text table, with a column for each file."""

from collections.abc import Sequence
from typing import Any

from selsearch_cli.evaluation.scoring import Scores

_SIZE_HEADINGS = {
    "small": "Small objects (under 32x32 pixels)",
    "medium": "Medium objects",
    "large": "Large objects (from 96x96 pixels)",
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

    rows = {heading: _rows(columns) for heading, columns in sections.items()}
    rows[""].insert(0, ["", *(scores.label for scores in all_scores)])
    every_row = [row for section in rows.values() for row in section]
    first, *widths = (max(map(len, column)) for column in zip(*every_row, strict=True))
    lines = [all_scores[0].protocol]
    for heading, section in rows.items():
        lines += ["", heading] if heading and section else [""] * bool(section)
        for name, *cells in section:
            lines.append("  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)]))
    return "\n".join(lines)


def _rows(columns: list[dict[str, str]]) -> list[list[str]]:
    names = dict.fromkeys(name for column in columns for name in column)
    return [
        # A class name is the user's text: it must not break a line or steer the terminal.
        [name if name.isprintable() else ascii(name), *(one.get(name, "-") for one in columns)]
        for name in names
    ]


def _overall(summary: dict[str, Any], unit: str) -> dict[str, str]:
    return {
        "images": f"{summary['images']:,}",
        "  of which failed": f"{summary['failed_images']:,}",
        "not annotated": f"{summary['unannotated_images']:,}",
        f"{unit} an image": f"{summary['boxes_per_image']:,.1f}",
        **_figures(summary),
    }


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

"""Options that several commands take, so that each means the same everywhere."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


class _OutputFile(click.Path):
    """Checked at once, so that a long job does not fail at its end."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from selsearch_cli._support.files import check_writable

        if str(value) == "-" or str(value).endswith("/"):
            self.fail(f"'{value}' is not the name of a file. Give one.", param, ctx)
        path: Any = super().convert(value, param, ctx)
        check_writable(path)
        return path


FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
PATH = click.Path(path_type=Path)
OUTPUT_FILE = _OutputFile(dir_okay=False, path_type=Path)


def output(help: str, type: click.Path = OUTPUT_FILE) -> Callable[[Command], Command]:
    return click.option("-o", "--output", type=type, required=True, help=help)


def config(help: str, default: str) -> Callable[[Command], Command]:
    return click.option(
        "-c", "--config", metavar="PRESET|FILE", default=default, show_default=True, help=help
    )


def max_images(default: int) -> Callable[[Command], Command]:
    return click.option(
        "--max-images", metavar="N", type=click.IntRange(min=5), default=default, show_default=True,
        help="Use at most this many images, drawn at random.",
    )  # fmt: skip


inputs = click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
image_list = click.option(
    "--list", "image_list", type=FILE, help="Only these images: one path or id a line."
)
jobs = click.option(
    "-j", "--jobs", metavar="N", type=click.IntRange(min=1),
    help="Cores to use.  [default: all allowed]",
)  # fmt: skip
top = click.option(
    "--top", metavar="N", type=click.IntRange(min=1), help="Only each image's first N boxes."
)
seed = click.option(
    "--seed", metavar="N", type=click.IntRange(0, 2**32 - 1),
    help="Seed of random choices.  [default: 0]",
)  # fmt: skip
voc = click.option("--voc", type=FOLDER, help="Annotations: a PASCAL VOC folder.")
coco = click.option("--coco", type=FILE, help="Annotations: a COCO JSON file.")
include_ignored = click.option(
    "--difficult", "--crowd", "include_ignored", is_flag=True,
    help="Count difficult and crowd objects too.",
)  # fmt: skip
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead.")
overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace an output of another kind or other settings."
)
allow_failures = click.option(
    "--allow-failures", is_flag=True, help="Exit with 0, not 3, while failed images are few."
)

"""Options that several commands take, so that each means the same everywhere."""

import functools
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from selsearch_cli.annotations.opening import FORMATS, FRAMES, open_annotations
from selsearch_cli.config import given

type Command = Callable[..., Any]
type Decorator = Callable[[Command], Command]


class _OutputFile(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value) == "-" or str(value).endswith("/"):
            self.fail(f"'{value}' is not the name of a file. Give one.", param, ctx)
        return super().convert(value, param, ctx)


class _Results(click.Path):
    """A file or a folder, as --format says."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        is_file = ctx is None or ctx.params["format"] in ("json", "coco")
        return (OUTPUT_FILE if is_file else PATH).convert(value, param, ctx)


class _Images(click.Path):
    """One INPUT, as the listing of its images."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return list_images([value])


FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
PATH = click.Path(path_type=Path)
OUTPUT_FILE = _OutputFile(dir_okay=False, path_type=Path)
IMAGES = _Images()


def call(function: str, **arguments: Any) -> Any:
    """Call "module.function" of the library with the arguments that the user gave.

    The module is imported only now, so that `--help` stays quick.
    """
    module, _, name = function.rpartition(".")
    return getattr(import_module(f"selsearch_cli.{module}"), name)(**given(**arguments))


def _joined(name: str, make: Callable[..., Any], names: list[str], *parts: Decorator) -> Decorator:
    """Options that reach the command as one argument, `name`. `make` takes them by `names`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def joining(**arguments: Any) -> Any:
            made = make(**{one: arguments.pop(one) for one in names})
            return command(**arguments, **{name: made})

        decorated: Command = joining
        for part in reversed(parts):
            decorated = part(decorated)
        return decorated

    return decorate


def list_images(inputs: Any, **choices: Any) -> Any:
    return call("sources.listing.list_images", inputs=inputs, **choices)


def opened(path: Path | None, images: str | None = None) -> Any:
    """A proposals file that stays open until the command ends, or None."""
    if path is None:
        return None
    file = call("store.reader.open_proposals", path=path, images=images)
    return click.get_current_context().with_resource(file)


def _noted(name: str, key: str, help: str) -> Decorator:
    """A flag on how an Outcome is shown, which the library function never sees."""

    def note(context: click.Context, _option: click.Parameter, value: bool) -> None:
        context.meta[key] = value

    return click.option(name, is_flag=True, expose_value=False, callback=note, help=help)


def annotations(required: bool = True) -> Decorator:
    def opening(**arguments: Any) -> Any:
        return open_annotations(**arguments) if required or any(arguments.values()) else None

    each_format = (
        click.option(f"--{name}", type=PATH, metavar=one.metavar, help=f"From {one.description}.")
        for name, one in FORMATS.items()
    )
    split = click.option("--split", metavar="NAME", help="Only this split, such as val.")
    frame = click.option(
        "--frame", type=click.Choice(FRAMES, case_sensitive=False),
        help="Whether they were drawn after or before the EXIF rotation.  [default: detected]",
    )  # fmt: skip
    ignored = click.option(
        "--difficult", "--crowd", "include_ignored", is_flag=True,
        help="Count difficult and crowd objects too.",
    )  # fmt: skip
    names = [*FORMATS, "split", "frame", "include_ignored"]
    return _joined("annotations", opening, names, *each_format, split, frame, ignored)


def output(help: str, type: click.Path = OUTPUT_FILE) -> Decorator:
    return click.option("-o", "--output", type=type, required=True, help=help)


def config(help: str, default: str) -> Decorator:
    return click.option(
        "-c", "--config", metavar="PRESET|FILE", default=default, show_default=True, help=help
    )


def results(command: Command) -> Command:
    """A recogniser's `output`, `format` and `annotations`, for `recognition.applying`."""
    formats = click.Choice(["json", "coco", "yolo", "coco-dataset", "crops"], case_sensitive=False)
    format = click.option(
        "--format", type=formats, default="json", show_default=True, metavar="NAME", is_eager=True,
        help="json; coco, for COCO results, which need annotations; or a data set: yolo, "
        "coco-dataset or crops.",
    )  # fmt: skip
    destination = output("The file to write, or a data set's folder.", _Results())
    return destination(format(annotations(required=False)(command)))


def max_images(default: int) -> Decorator:
    return click.option(
        "--max-images", metavar="N", type=click.IntRange(min=5), default=default, show_default=True,
        help="Use at most N, drawn at random.",
    )  # fmt: skip


def selection(command: Command) -> Command:
    """The four arguments of `Proposals.select`, under the same names."""
    shares = (
        ("--min-confidence", "C", "Only boxes with at least this confidence, 0 to 1."),
        ("--max-overlap", "IOU", "Drop a box whose IoU with a better one is higher."),
        ("--max-area", "SHARE", "Drop boxes that cover more of the image, 0 to 1."),
    )
    command = click.option(
        "--top", metavar="N", type=click.IntRange(min=1),
        help="Of the boxes that are left, each image's first N.",
    )(command)  # fmt: skip
    for name, metavar, help in reversed(shares):
        option = click.option(name, metavar=metavar, type=click.FloatRange(0, 1), help=help)
        command = option(command)
    return command


inputs = click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
image_list = click.option(
    "--list", "image_list", type=FILE, help="Only these images: a path or an id per line."
)
jobs = click.option(
    "-j", "--jobs", metavar="N", type=click.IntRange(min=1),
    help="Cores to use.  [default: all]",
)  # fmt: skip
object_size = click.option(
    "--object-size", metavar="MIN:MAX",
    help="Search only for boxes whose longer side is in this range of pixels.",
)  # fmt: skip
seed = click.option(
    "--seed", metavar="N", type=click.IntRange(0, 2**32 - 1),
    help="Seed of random choices.  [default: 0]",
)  # fmt: skip
every = click.option(
    "--every", metavar="N", type=click.IntRange(min=1), help="Of a video, every N-th frame."
)
column = click.option("--column", metavar="NAME", help="Of a Parquet file, this column of images.")
listing = _joined(
    "images",
    list_images,
    ["inputs", "image_list", "every", "column"],
    inputs,
    image_list,
    every,
    column,
)
moved_images = click.option(
    "--images", metavar="DIR|URL", help="The folder of the images, if it has moved."
)
proposals_file = _joined(
    "file",
    opened,
    ["path", "images"],
    click.argument("path", type=PATH, metavar="FILE.h5"),
    moved_images,
)
plot = click.option("--plot", type=OUTPUT_FILE, help="Draw the curves into this picture.")
as_json = _noted("--json", "json", "Print the result as JSON.")
overwrite = click.option(
    "--overwrite",
    is_flag=True,
    help="Replace an output that selsearch did not make, or made with other settings.",
)
allow_failures = _noted(
    "--allow-failures", "allow_failures", "Exit with 0, not 3, if few images fail."
)

"""Finding a stored image by the name that a user types, its pixels and its annotations."""

from pathlib import Path

from selsearch_cli.arrays import Array
from selsearch_cli.datasets.annotations import AnnotatedImage
from selsearch_cli.datasets.names import match_names
from selsearch_cli.errors import SelsearchError
from selsearch_cli.images import read_image
from selsearch_cli.store.names import to_name, to_path
from selsearch_cli.store.reader import ProposalFile


def find_image(file: ProposalFile, typed: str) -> int:
    """The position of a stored name, of an id without suffix, or of a path that ends in a name."""
    for spelling in (typed, to_name(typed)):
        if (position := file.find(spelling)) is not None:
            return position
    stem = Path(typed).stem.lower()
    similar = [name for name in file.names if stem in name.lower()]
    if (match := match_names([typed], similar, file.path)[0]) is not None:
        return file.names.index(similar[match])
    examples = ", ".join((similar or file.names)[:3]) or "nothing"
    raise SelsearchError(f"{file.path} has no image '{typed}'. It has, for example, {examples}.")


def source_path(file: ProposalFile, position: int, images: Path | None) -> Path:
    """The image's file: in the folder `images`, or else where it was when it was searched."""
    name = file.names[position]
    path = images / to_path(name) if images else file.source_path(name)
    if path is None or not path.is_file():
        raise SelsearchError(
            f"{path or name}: no such image. Give the folder that now holds {name} with --images."
        )
    return path


def source_pixels(file: ProposalFile, position: int, images: Path | None) -> Array:
    path = source_path(file, position, images)
    pixels = read_image(path).pixels
    width, height = file.widths[position], file.heights[position]
    if pixels.shape[:2] != (height, width):
        raise SelsearchError(
            f"{path} is {pixels.shape[1]}×{pixels.shape[0]}, but its boxes were found at "
            f"{width}×{height}. Run the search again, or give the original folder with --images."
        )
    return pixels


def annotations(
    file: ProposalFile, position: int, voc: Path | None, coco: Path | None
) -> AnnotatedImage:
    from selsearch_cli.datasets.opening import open_dataset  # loads numba

    dataset = open_dataset(voc, coco)
    index = dataset.match(file.names)[position]  # all names, as another may be the closer match
    if index is None:
        raise SelsearchError(
            f"{dataset.source} does not annotate {file.names[position]}. Choose another image."
        )
    annotated = dataset[index]
    dataset.check_size(annotated, int(file.widths[position]), int(file.heights[position]))
    return annotated

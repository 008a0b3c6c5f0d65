"""Run the main job on a few free photos that ship with scikit-image, and make a report of it.

Usage: python scripts/demo.py [FOLDER]        (default: out/demo)
"""

import shlex
import shutil
import sys
from importlib.resources import files
from pathlib import Path

from selsearch_cli.cli import main

# The licences are those that scikit-image states in the docstrings of `skimage.data`.
PHOTOS = {
    "astronaut.png": "NASA, public domain",
    "camera.png": "Lav Varshney, CC0",
    "chelsea.png": "Stefan van der Walt, CC0",
    "coffee.png": "Rachel Michetti, CC0",
    "hubble_deep_field.jpg": "NASA, public domain",
    "rocket.jpg": "SpaceX, public domain",
}


def selsearch(*arguments: str | Path) -> None:
    words = list(map(str, arguments))
    print(f"\n$ selsearch {shlex.join(words)}", flush=True)
    if status := main(words, "selsearch", standalone_mode=False):
        sys.exit(status)


def demo(folder: Path) -> None:
    photos, proposals = folder / "photos", folder / "proposals.h5"
    photos.mkdir(parents=True, exist_ok=True)
    for name, credit in PHOTOS.items():
        shutil.copy2(str(files("skimage") / "data" / name), photos / name)
        print(f"{photos / name} ({credit})")
    selsearch("run", photos, "-o", proposals, "--overwrite")
    selsearch("info", proposals)
    selsearch("show", proposals, "astronaut.png", "-o", folder / "boxes.png")
    selsearch("show", proposals, "coffee.png", "--levels", "-o", folder / "levels.png")
    selsearch("export", proposals, "--format", "csv", "--top", "100", "-o", folder / "boxes.csv")
    selsearch("report", proposals, "-o", folder / "report.html")
    print(f"\nOpen {(folder / 'report.html').resolve().as_uri()}")


if __name__ == "__main__":
    demo(Path(sys.argv[1] if len(sys.argv) > 1 else "out/demo"))

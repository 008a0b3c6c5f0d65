"""Kill a run at random moments, repeat its command, and compare each file with a clean run's.

python scripts/bench/kills.py --kills 50
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import psutil
from PIL import Image

SELSEARCH = [sys.executable, "-c", "from selsearch_cli.cli import main; main()"]
BLOWS = {
    "SIGKILL to all": lambda run: os.killpg(run.pid, signal.SIGKILL),
    "SIGKILL to the parent": lambda run: run.kill(),
    "SIGTERM to all": lambda run: os.killpg(run.pid, signal.SIGTERM),
    "Ctrl-C": lambda run: os.killpg(run.pid, signal.SIGINT),
}


def make_images(folder: Path, numbers: range, side: int = 160) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        blocks = np.random.default_rng(number).integers(0, 256, (9, 12, 3), np.uint8)
        Image.fromarray(blocks).resize((side, side * 3 // 4)).save(folder / f"{number:05}.jpg")


def contents(path: Path) -> dict[str, object]:
    """Every attribute and dataset of an HDF5 file, in a form that compares with ==."""
    with h5py.File(path, "r") as file:
        found: dict[str, object] = dict(file.attrs)

        def note(key: str, node: object) -> None:
            if isinstance(node, h5py.Dataset):
                values = node[...]
                found[key] = values.tolist() if values.dtype.kind == "S" else values.tobytes()

        file.visititems(note)
    return found


def survivors(group: int, patience: float = 10) -> list[psutil.Process]:
    """The processes of a group that have not ended in time."""
    deadline = time.monotonic() + patience
    while True:
        alive = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        if not alive or time.monotonic() > deadline:
            return alive
        time.sleep(0.05)


def stage(output: Path) -> str:
    names = " ".join(path.name for path in output.parent.glob("*.resume/*"))
    return (
        "writing" if ".draft" in names else "searching" if "journal" in names else "before or after"
    )


def fault_test(scratch: Path, n_kills: int, n_images: int, seed: int) -> Counter[str]:
    """Returns how many kills fell in each stage. Raises AssertionError at the first fault."""
    images, output, old = scratch / "images", scratch / "out.h5", scratch / "old.h5"
    command = [*SELSEARCH, "run", str(images), "-c", "fast", "-j", "2", "-o", str(output)]
    make_images(images, range(n_images // 10))
    subprocess.run(command, check=True, capture_output=True)
    output.rename(old)
    make_images(images, range(n_images // 10, n_images))
    started = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    duration, clean, before = time.monotonic() - started, contents(output), contents(old)

    chance, stages = random.Random(seed), Counter[str]()
    for number in range(n_kills):
        output.unlink()
        if updating := number % 2:
            shutil.copy(old, output)
        blow = chance.choice(list(BLOWS))
        run = subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True)
        # By the clock alone, few kills would fall in the short stages.
        aim, longest = (("", duration), ("searching", duration / 3), ("writing", 0.02))[number % 3]
        while aim and stage(output) != aim and run.poll() is None:
            time.sleep(0.002)
        time.sleep(chance.uniform(0, longest))
        stages[stage(output)] += 1
        with suppress(ProcessLookupError):
            BLOWS[blow](run)
        run.wait()
        where = f"kill {number} ({blow})"
        assert not survivors(run.pid), f"{where}: a worker outlived its parent"
        if updating or output.exists():
            assert contents(output) in (before, clean), f"{where}: the output is not whole"
        subprocess.run(command, check=True, capture_output=True)
        assert contents(output) == clean, f"{where}: the file differs from a clean run's"
        assert set(scratch.iterdir()) == {images, output, old}, f"{where}: files were left behind"
    return stages


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        counts = fault_test(Path(folder), given.kills, given.images, given.seed)
    print(f"All {given.kills} files equal the clean run's. Kills by stage: {dict(counts)}")

"""Images per second from each kind of container, beside the same images in a folder.

python scripts/bench/containers.py VOC2007/JPEGImages --images 2000
python scripts/bench/containers.py VOC2007/JPEGImages --members 1000000   the parent's memory
"""

import argparse
import io
import re
import tarfile
import tempfile
import threading
import time
import zipfile
from collections.abc import Iterable
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import Any

import pyarrow
import pyarrow.parquet
from PIL import Image
from runs import measure
from scale import CONFIG

from selsearch_cli import list_images

LATENCY_SECONDS = 0.05
N_SHARDS = 4


class Distant(SimpleHTTPRequestHandler):
    """Serves ranges, each after a delay."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_: Any) -> None:
        pass

    def send_head(self) -> Any:
        time.sleep(LATENCY_SECONDS)
        if not (span := re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return super().send_head()
        with open(self.translate_path(self.path), "rb") as file:
            file.seek(int(span[1]))
            part = file.read(int(span[2]) + 1 - int(span[1]))
        self.send_response(206 if part else 416)
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return io.BytesIO(part)


def write_tar(path: Path, members: Iterable[tuple[str, bytes]], **options: Any) -> None:
    """As WebDataset writes it, with an extended header and a label for each image."""
    with tarfile.open(path, "w:gz" if options else "w", **options) as tar:
        for name, data in members:
            for suffix, content in ((name, data), (f"{name[:-4]}.cls", b"7")):
                info = tarfile.TarInfo(suffix)
                info.size, info.mtime = len(content), 0.5
                tar.addfile(info, io.BytesIO(content))
            tar.members.clear()


def write_zip(path: Path, members: Iterable[tuple[str, bytes]]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members:
            archive.writestr(name, data)


def rates(folder: Path, n_images: int, repeats: int, scratch: Path) -> None:
    members = [(one.name, one.open().read()) for one in list(list_images([folder]))[:n_images]]
    (scratch / "folder").mkdir()
    for name, data in members:
        (scratch / "folder" / name).write_bytes(data)
    for number in range(N_SHARDS):
        write_tar(scratch / f"s{number}.tar", members[number::N_SHARDS])
        write_tar(scratch / f"s{number}.tgz", members[number::N_SHARDS], compresslevel=1)
    write_tar(scratch / "one.tar", members)
    write_zip(scratch / "one.zip", members)
    table = pyarrow.table({"image": [{"bytes": data, "path": name} for name, data in members]})
    pyarrow.parquet.write_table(table, scratch / "one.parquet", row_group_size=100)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Distant, directory=scratch))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url, shards = f"http://127.0.0.1:{server.server_port}", f"s{{0..{N_SHARDS - 1}}}"
    inputs = {
        "A folder": scratch / "folder",
        "One tar": scratch / "one.tar",
        "One zip": scratch / "one.zip",
        "One Parquet file": scratch / "one.parquet",
        f"{N_SHARDS} tar shards": scratch / f"{shards}.tar",
        "The same, gzipped": scratch / f"{shards}.tgz",
        "The same, plain, with 50 ms per request": f"{url}/{shards}.tar",
        "The folder, with 50 ms per request": f"{url}/folder",
    }
    seconds: dict[str, list[float]] = {name: [] for name in inputs}
    for _ in range(repeats):
        for name, given in inputs.items():
            (scratch / "out.h5").unlink(missing_ok=True)
            seconds[name].append(
                measure("run", given, "-c", "turbo", "-o", scratch / "out.h5").seconds
            )
    print("| INPUT | Images per second | Of the folder's |\n|---|--:|--:|")
    for name, own in seconds.items():
        share = median(seconds["A folder"]) / median(own)
        print(f"| {name} | {len(members) / median(own):.0f} | {share:.0%} |")


def memory(n_members: int, scratch: Path) -> None:
    tiny = io.BytesIO()
    Image.new("L", (4, 4)).save(tiny, "PNG")
    (scratch / "config.yaml").write_text(CONFIG)
    write_zip(
        scratch / "a.zip",
        ((f"n{n % 1000:08}/{n:09}.png", tiny.getvalue()) for n in range(n_members)),
    )
    arguments = "run", scratch / "a.zip", "-c", scratch / "config.yaml", "-o", scratch / "out.h5"
    for step in ("run", "rerun"):
        print(step, measure(*arguments), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--members", type=int, help="instead, one zip of this many tiny images")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if given.members:
            memory(given.members, Path(temporary))
        else:
            rates(given.folder, given.images, given.repeats, Path(temporary))

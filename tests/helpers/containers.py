"""The same few images in every kind of container, and proposals in a form that compares."""

import io
import tarfile
import zipfile

from PIL import Image
from scenes import scene

from selsearch_cli import open_proposals


def encoded(seed):
    data = io.BytesIO()
    Image.fromarray(scene(seed, 40, 50)[0]).save(data, "JPEG")
    return data.getvalue()


def photos(numbers):
    return {f"n01/{number}.jpg": encoded(number) for number in numbers}


def write_tar(path, members):
    mode = {".tar": "w", ".tgz": "w:gz"}.get(path.suffix.lower(), f"w:{path.suffix[1:]}")
    with tarfile.open(path, mode) as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


class _Pipe(io.BytesIO):
    """To a file that cannot seek, a zip's sizes are written after the data."""

    def seek(self, *_):
        raise OSError


def write_zip(path, members, method=zipfile.ZIP_DEFLATED, streamed=False):
    data = _Pipe() if streamed else io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    path.write_bytes(data.getvalue())
    return path


def boxes_of(path):
    with open_proposals(path) as file:
        return {name: file[name].boxes.tolist() for name in file if name not in file.failures}

"""Which pretrained network the semantic order uses, and where its files are."""

import logging
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from selsearch_cli._support.files import sha256_of
from selsearch_cli.config import Config
from selsearch_cli.errors import SelsearchError, missing_extra
from selsearch_cli.parallel.limits import WORKER_BYTES, core_count

log = logging.getLogger(__name__)

NAME = "facebook/dinov2-with-registers-small"
REVISION = "0d9846e56b43a21fa46d7f3f5070f0506a5795a9"
ATTRIBUTES = {"backbone": NAME, "backbone_revision": REVISION}  # of the files that depend on it
FOLDER_VARIABLE = "SELSEARCH_BACKBONE"
_WORKER_BYTES = WORKER_BYTES + (600 << 20)  # with the libraries and the weights
_SHA256 = {
    "config.json": "ae98d74b7fc56b1138ce06940184aa886370b9b1686f9239d30eeb6ef1a2cb37",
    "model.safetensors": "78e7f952c5af83cf6da38f08ff52b062bbe00c1adf39c4c7e0361969f27abae7",
}
_BY_HAND = (
    f"On a machine with a network, run `hf download {NAME} {' '.join(_SHA256)} "
    f"--revision {REVISION} --local-dir dinov2`, and set {FOLDER_VARIABLE} to that folder."
)


def prepare_workers(config: Config, jobs: int | None, remote: bool = False) -> int:
    """Fetch what this machine's workers need for a config, and say how many of them fit."""
    if config.rank != "semantic" or remote:
        return core_count(jobs)
    backbone_folder()
    return core_count(jobs, _WORKER_BYTES)


def backbone_folder() -> Path:
    """The user's folder, or one in the Hugging Face cache, which is filled if need be."""
    if not all(map(find_spec, ("torch", "transformers"))):
        raise missing_extra("The semantic order", "semantic", "torch transformers")
    given = os.environ.get(FOLDER_VARIABLE)
    return _checked(Path(given).expanduser().absolute() if given else _downloaded())


@cache
def _downloaded() -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for name in _SHA256:
        if not isinstance(path := try_to_load_from_cache(NAME, name, revision=REVISION), str):
            log.info("Downloading %s of %s.", name, NAME)
            try:
                path = hf_hub_download(NAME, name, revision=REVISION)
            except Exception as error:  # the hub's own, its HTTP client's, and those of the disk
                cause = str(error).strip().partition("\n")[0].rstrip(".")
                raise SelsearchError(f"Cannot download {NAME}: {cause}. {_BY_HAND}") from error
    return Path(str(path)).parent


@cache
def _checked(folder: Path) -> Path:
    """Other weights would load too, and give wrong boxes under this backbone's name."""
    for name, expected in _SHA256.items():
        if not (folder / name).is_file():
            raise SelsearchError(f"{folder / name}: no such file. {_BY_HAND}")
        if sha256_of(folder / name) != expected:
            raise SelsearchError(f"{folder / name} is damaged or another model's. {_BY_HAND}")
    return folder

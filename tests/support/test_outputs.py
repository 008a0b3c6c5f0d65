"""No command replaces an input or a user's file, and none leaves a draft behind."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from selsearch_cli._support.files import atomic_write
from selsearch_cli.errors import SelsearchError

pytestmark = pytest.mark.usefixtures("in_this_process")

FIXTURES = Path(__file__).parents[1] / "fixtures"
# Each command, up to the option that names its output.
COMMANDS = [
    "run cards -c single -o",
    "report cards.h5 --coco cards.json -o",
    "show cards.h5 1 --coco cards.json -o",
    "eval cards.h5 --coco cards.json --plot",
    "export cards.h5 --format csv --coco cards.json -o",
    "tune cards --coco cards.json -o",
    "ranker train cards --coco cards.json -o",
    "detector train --coco cards.json --images cards -o",
    "detector run detector.h5 cards -o",
    "detector show found.json cards -o",
    "detector eval found.json --coco cards.json --images cards --plot",
    "detector eval found.json --coco cards.json --images cards --pictures",
    "detector curve detector.h5 --coco cards.json --images cards --plot",
    "parts train cards --background photos -o",
    "parts run parts.h5 cards -o",
    "parts show parts.h5 cards -o",
]


@pytest.fixture(scope="module")
def project(example_folder, selsearch, tmp_path_factory, in_this_process):
    folder = shutil.copytree(example_folder, tmp_path_factory.mktemp("outputs") / "project")
    selsearch("run", folder / "cards", "-c", "single", "-o", folder / "cards.h5")
    shutil.copy(FIXTURES / "parts-topic-v1.h5", folder / "parts.h5")
    (folder / "found.json").write_text("[]")
    shutil.copy(folder / "cards/0.png", folder / "mine.png")
    return folder


@pytest.mark.parametrize("command", COMMANDS)
def test_an_image_is_never_replaced(selsearch, project, monkeypatch, command):
    monkeypatch.chdir(project)
    before = Path("cards/0.png").read_bytes()
    for options in ([], ["--overwrite"]):
        refusal = selsearch(*command.split(), "cards/0.png", *options, status=1).stderr
        assert "is also an input" in refusal
    assert "--overwrite" in selsearch(*command.split(), "mine.png", status=1).stderr
    assert Path("cards/0.png").read_bytes() == Path("mine.png").read_bytes() == before


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("parts run parts.h5 cards -o", '[\n{"image": "0.png", "label": "cat"}\n]'),
        ("detector run detector.h5 cards -o", '[ \n{"image": "0.png", "label": "cat"}\n]'),
        ("export cards.h5 --format csv -o", "image,rank,x0,y0,x1,y1,score\n0.png,0,1,1,5,5,1\n"),
        ("tune cards --coco cards.json -o", "# Made by `selsearch tune` (checksum 00000000)\nk: 1"),
    ],
)
def test_a_users_file_that_begins_like_ours_is_kept(selsearch, project, monkeypatch, command, text):
    monkeypatch.chdir(project)
    Path("labels").write_text(text)
    assert "--overwrite" in selsearch(*command.split(), "labels", status=1).stderr
    assert Path("labels").read_text() == text


def test_a_command_replaces_its_own_earlier_output(selsearch, project, monkeypatch):
    monkeypatch.chdir(project)
    for name in ("cards/0.png", "cards/1.png"):
        selsearch("parts", "run", "parts.h5", name, "-o", "parts.json")
    assert [one["image"] for one in json.loads(Path("parts.json").read_text())] == ["1.png"]


@pytest.mark.parametrize("format", ["csv", "detreg"])
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_export_leaves_no_draft_for_good(selsearch, project, tmp_path, format, stop):
    command = ["export", project / "cards.h5", "--format", format, "-o", tmp_path / "out"]
    code = (
        "import os, sys; from selsearch_cli import cli; from selsearch_cli.export import writing\n"
        f"writing.progress = lambda *_: os.kill(os.getpid(), {int(stop)})\n"
        "cli.main(sys.argv[1:])"
    )
    status = subprocess.run([sys.executable, "-c", code, *command], check=False).returncode
    assert status in (128 + stop, -stop)
    assert bool(os.listdir(tmp_path)) == (stop == signal.SIGKILL)
    selsearch(*command)
    assert os.listdir(tmp_path) == ["out"]


def test_two_commands_do_not_write_one_output(tmp_path):
    with atomic_write(tmp_path / "out") as draft:
        draft.write_text("first")
        with pytest.raises(SelsearchError, match="Another run"), atomic_write(tmp_path / "out"):
            pass
    assert (tmp_path / "out").read_text() == "first"

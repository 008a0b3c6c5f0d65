"""Every command and example in the README and the manual runs as it is printed.

Each page starts in a fresh copy of one small project, and its blocks run in order.
"""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
import types
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from containers import write_tar
from detector_scenes import HEIGHT, WIDTH, scene, write_voc
from fsspec.implementations.memory import MemoryFileSystem
from manual import PAGES, ROOT, blocks
from PIL import Image
from skimage import data

from selsearch_cli import open_proposals, propose
from selsearch_cli.config import parse_config

pytestmark = pytest.mark.usefixtures("in_this_process")

N_SCENES, N_TRAINING = 12, 9
SBATCH = """#!/bin/bash
# Stands in for Slurm: it runs the job, or each task of an array, at once.
last=0
while [[ $1 == --* ]]; do [[ $1 == --array=* ]] && last=${1#*=0-}; shift; done
for task in $(seq 0 "$last"); do SLURM_ARRAY_TASK_ID=$task "$@" >&2 || exit; done
echo 1
"""


class Bucket(MemoryFileSystem):
    """Stands in for S3."""

    protocol, store, pseudo_dirs = "s3", {}, [""]

    @classmethod
    def _strip_protocol(cls, path):
        return "/" + path.removeprefix("s3://").strip("/")


@pytest.fixture(scope="module")
def project(tmp_path_factory, selsearch):
    """The files that the pages name."""
    folder = tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        make_photos()
        make_containers()
        make_survey()
        make_faces()
        for preset, name in (("balanced", "proposals"), ("fast", "fast"), ("turbo", "turbo")):
            selsearch("run", "photos", "-c", preset, "-o", f"{name}.h5")
        selsearch(
            "export", "fast.h5", "--format", "coco", "--coco", "train.json", "-o", "theirs.json"
        )
        selsearch("export", "fast.h5", "--format", "yolo", "--val-share", 0.5, "-o", "labelled")
        shutil.copytree(ROOT / "scripts", "scripts")
        Path("bin").mkdir()
        Path("bin/sbatch").write_text(SBATCH)
        Path("bin/sbatch").chmod(0o755)
    return folder


def make_photos():
    splits = {"train": range(N_TRAINING), "val": range(N_TRAINING, N_SCENES)}
    voc = write_voc(Path("VOC2007"), splits)
    shutil.copytree(voc / "JPEGImages", "photos")
    (voc / "SegmentationObject").mkdir()
    for seed in range(N_SCENES):
        numbers = np.zeros((HEIGHT, WIDTH), np.uint8)
        for number, (_, (x0, y0, x1, y1)) in enumerate(scene(seed)[1], 1):
            numbers[y0:y1, x0:x1] = number
        Image.fromarray(numbers).save(voc / f"SegmentationObject/{seed:03}.png")
    for name in ("photo.jpg", "photos/trips/0001.jpg", "out/demo/photos/astronaut.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(data.coffee()).resize((150, 100)).save(name)
    coco = json.loads((voc / "coco.json").read_text())
    coco["categories"] = [{"id": "disc", "name": "cat"}, {"id": "square", "name": "dog"}]
    coco["images"].append({"id": 99, "file_name": "trips/0001.jpg", "width": 150, "height": 100})
    coco["annotations"].append({"image_id": 99, "category_id": "disc", "bbox": [42, 4, 60, 70]})
    for name in ("train", "instances"):
        Path(f"{name}.json").write_text(json.dumps(coco))
        Path(f"{name}.txt").write_text("".join(f"{one['file_name']}\n" for one in coco["images"]))


def make_containers():
    photos = [(path.name, path.read_bytes()) for path in sorted(Path("photos").glob("*.png"))]
    Path("shards").mkdir()
    for number in range(4):
        write_tar(Path(f"shards/train-{number:04}.tar"), dict(photos[number::4]))
        with Bucket().open(f"s3://sets/laion/{number}.parquet", "wb") as file:
            pq.write_table(pa.table({"jpg": [photo for _, photo in photos[number::4]]}), file)
    video = cv2.VideoWriter("clip.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 10, (WIDTH, HEIGHT))
    for seed in range(12):
        video.write(scene(seed)[0])
    video.release()
    Path("landsat").mkdir()
    bands = np.concatenate([scene(0)[0], scene(1)[0]], axis=2).astype(np.uint16) * 40
    tifffile.imwrite("landsat/a.tif", bands, photometric="minisblack", planarconfig="contig")


def make_faces():
    for name, pixels in (("faces", data.astronaut()), ("other", data.gravel())):
        Path(name).mkdir()
        for left in range(0, 120, 10):
            Image.fromarray(pixels[:300:3, left : left + 390 : 3]).save(f"{name}/{left}.png")
    Path("faces.csv").write_text("file,x0,y0,x1,y1\n0.png,55,15,95,60\n")


def make_survey():
    side, centres = 1200, [(150 + 300 * i, 200 + 400 * j) for i in range(4) for j in range(3)]
    pixels = cv2.resize(np.random.default_rng(0).uniform(90, 130, (40, 40, 3)), (side, side))
    for centre in centres:
        cv2.circle(pixels, centre, 45, (240, 240, 230), -1)
    for name in ("images", "labels"):
        Path("survey", name).mkdir(parents=True)
    tifffile.imwrite("survey/images/airfield.tif", pixels.astype(np.uint8))
    rows = (f"0 {x / side} {y / side} {90 / side} {90 / side}\n" for x, y in centres)
    Path("survey/labels/airfield.txt").write_text("".join(rows))


@pytest.fixture
def run_page(project, tmp_path, monkeypatch, selsearch, request):
    """Runs a page, and gives the module that its Python examples have filled."""
    shutil.copytree(project, tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")
    path = [Path("bin").absolute(), Path(sys.executable).parent, os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, path)))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")  # so that no worker need start
    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "s3", Bucket)
    module = types.ModuleType("page")
    unmet = []

    def run_line(line):
        if "$SCHEDULER" in line:
            monkeypatch.setenv("SCHEDULER", request.getfixturevalue("scheduler"))
        if "--rank semantic" in line and not find_spec("transformers"):
            line = line.replace("--rank semantic", "--rank learned")
        program, *words = shlex.split(line, comments=True)
        if program == "selsearch":
            run_selsearch(selsearch, line)
        elif program in ("pip", "pipx") or (program == "make" and "-f" not in words):
            check_set_up_command(program, words)
        elif program == "python":
            check_benchmark_command(*words)
        elif program == "yolo":
            unmet.extend(run_ultralytics(words))
        else:
            subprocess.run(["bash", "-euc", line], check=True)

    def run(page):
        module.results = []
        for language, code in blocks(page):
            if language == "sh":
                for line in filter(None, code.replace("\\\n", " ").splitlines()):
                    run_line(line)
            elif language == "yaml":
                parse_config(code, page)
            elif "import torch" in code:  # a script, as its workers import it
                pytest.importorskip("torch")
                Path("script.py").write_text(code)
                subprocess.run([sys.executable, "script.py"], check=True)
            elif language in ("python", "diff"):
                if language == "diff":
                    code = "\n".join(one[1:] for one in code.splitlines() if one[:1] != "-")
                exec(code, vars(module))
                module.results.append(dict(vars(module)))
            else:
                assert language == "text"
        if unmet:
            pytest.skip(f"all else ran, but one command needs {unmet[0]}")
        return module

    return run


@pytest.fixture
def scheduler():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(1, threads_per_worker=1, processes=False, **local) as cluster:
        yield cluster.scheduler_address


def run_selsearch(selsearch, line):
    """In this process, which is far quicker. The shell only expands the words."""
    command, _, redirected = line.partition(" > ")
    expanded = subprocess.check_output(["bash", "-uc", f"printf '%s\\0' {command}"], text=True)
    arguments = expanded.split("\0")[1:-1]
    printed = selsearch(*arguments).stdout
    if redirected:
        Path(redirected.split()[0]).write_text(printed)
    assert (
        Path(arguments[arguments.index("-o") + 1]).stat().st_size if "-o" in arguments else printed
    )


def check_set_up_command(program, words):
    """These would change the environment. `.ci/run` installs, and calls Make, for real."""
    if program == "make":
        assert re.search(rf"^{words[0]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    for named in re.findall(r"\.\[([\w,]+)\]", " ".join(words)):
        assert set(named.split(",")) <= extras.keys()


def check_benchmark_command(script, *words):
    """These need the real data sets and many minutes, so only their options are looked at."""
    source = (ROOT / script).read_text()
    assert all(f'"{word}"' in source for word in words if word.startswith("--"))


def run_ultralytics(words):
    """One small epoch, with no download. Gives what is missing, if it cannot run."""
    program = Path(os.environ.get("CONSUMERS_PYTHON", sys.executable)).with_name("yolo")
    if not program.exists():
        return ["ultralytics, here or in CONSUMERS_PYTHON"]
    Path("Ultralytics").mkdir()
    Path("Ultralytics/Arial.ttf").touch()
    offline = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": os.getcwd()}
    words = [word.replace(".pt", ".yaml") for word in words]
    subprocess.run(
        [program, *words, "epochs=1", "imgsz=64", "plots=False", f"project={Path.cwd()}/runs"],
        check=True,
        env=os.environ | offline,
    )
    assert list(Path("runs").glob("**/last.pt"))
    return []


@pytest.mark.parametrize("page", [page for page in PAGES if page != "docs/python.md"])
def test_page(page, run_page):
    run_page(page)


def test_the_page_on_python(run_page):
    page = run_page("docs/python.md")
    rects = [one["rects"] for one in page.results if "rects" in one]
    assert np.array_equal(rects[0], propose(page.bgr[..., [2, 1, 0]], "fast").xywh)
    assert [0, 0, 150, 100] in rects[-1].tolist()
    with open_proposals("proposals.h5") as file:
        stored = file["trips/0001.jpg"]
    assert np.array_equal(page.boxes, stored.boxes) and np.array_equal(page.scores, stored.scores)
    assert page.small.shape == (len(page.distinct), 56, 56) and page.cup.any()
    with open_proposals("mine.h5") as file:
        assert file.image("trips/0001.jpg").shape == (100, 150, 3)


@pytest.mark.parametrize("page", PAGES)
def test_no_example_hides_in_an_indented_block(page):
    prose = re.sub(r"^```.*?^```", "", (ROOT / page).read_text("utf-8"), flags=re.S | re.M)
    assert not re.findall(r"\n\n    \S.*", prose)


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_to_pages_and_headings(page):
    path = ROOT / page
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", path.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
            assert anchor in anchors, link


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page for page in PAGES if f"]({page})" not in readme] == ["README.md"]


def test_the_demo_ends_with_a_report_of_its_photos(tmp_path, capsys):
    demo = runpy.run_path(str(ROOT / "scripts" / "demo.py"))
    demo["demo"](tmp_path)
    assert capsys.readouterr().out.strip().endswith("report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(name in page for name in demo["PHOTOS"])

"""`run`, `merge` and `info`: results, reruns, refusals, interruptions and clusters."""

import errno
import hashlib
import json
import os
import runpy
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import psutil
import pytest
from PIL import Image

from selsearch_cli import Config, load_config, open_proposals, propose
from selsearch_cli._support.files import claim
from selsearch_cli.runs import journal, run, task
from selsearch_cli.sources.folder import Folder
from selsearch_cli.sources.shards import shard_of
from selsearch_cli.store import layout

SCRIPTS = Path(__file__).parents[2] / "scripts"
faults = runpy.run_path(SCRIPTS / "bench/kills.py")
make_images, contents, SELSEARCH = faults["make_images"], faults["contents"], faults["SELSEARCH"]


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_images(tmp_path / "images", range(6), side=64)
    return tmp_path / "images"


@pytest.fixture
def searched(monkeypatch):
    """The names searched. This also keeps the work in this process, which is far quicker."""
    names, search = [], task.Search.__call__
    monkeypatch.setattr(Config, "time_limit", None)
    monkeypatch.setattr(task.Search, "__call__", lambda *a: names.append(a[1].name) or search(*a))
    return names


@pytest.fixture
def go(selsearch, images, searched):
    def go(*options, output="out.h5", status=0):
        searched.clear()
        fixed = ("run", images, "-c", "single", "-j", 1, "-o", output)
        return selsearch(*fixed, *options, status=status).stderr

    return go


def interrupt_at(monkeypatch, n_frames, error=KeyboardInterrupt):
    """Stop a run once, halfway through writing a frame to its journal."""
    write, frames = journal.Journal._write, []

    def failing(self, file, data):
        frames.append(data)
        if len(frames) == n_frames + 2:  # after the header
            write(self, file, data[: len(data) // 2])
            raise error
        write(self, file, data)

    monkeypatch.setattr(journal.Journal, "_write", failing)


def test_workers_give_what_propose_gives(selsearch, images):
    (images / "00000.jpg").rename(images / "caf\udce9 [1].JPG")
    (images / "cut.jpg").write_bytes((images / "00001.jpg").read_bytes()[:-300])
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(images / "00001.jpg").resize((900, 600)).save(images / "large.jpg", exif=exif)
    options = ("-c", "fast", "--seed", 5, "--top", 10, "-j", 2, "-o", "out.h5")
    said = selsearch("run", images, *options, status=3).stderr
    assert "1 image was reduced" in said
    assert "cut.jpg: " in said
    with open_proposals("out.h5") as file:
        assert file.names[-3:] == ["caf\\xe9 [1].JPG", "cut.jpg", "large.jpg"]
        assert (file.widths[-1], file.heights[-1], file.orientations[-1]) == (600, 900, 6)
        assert list(file.failures) == ["cut.jpg"]
        for name in set(file) - {"cut.jpg"}:
            expected = propose(file.source_path(name), "fast", seed=5, top=10)
            np.testing.assert_array_equal(file[name].boxes, expected.boxes)
            np.testing.assert_array_equal(file[name].scores, expected.scores)
            np.testing.assert_array_equal(file[name].mask(3), expected.mask(3))
    facts = json.loads(selsearch("info", "out.h5", "--json").stdout)
    assert [facts[key] for key in ("images", "failed", "reduced", "boxes")] == [8, 1, 1, 70]
    assert "paper (uses no box labels)" in selsearch("info", "out.h5").stdout


@pytest.fixture
def model(images):
    """A ranking model that differs from the shipped one."""
    shutil.copyfile(load_config(rank="learned").model_path, "mine.h5")
    with h5py.File("mine.h5", "r+") as file:
        file["layers/0/weights"][...] //= 2
    return Path("mine.h5")


def test_the_defaults_and_the_learned_order_give_what_propose_gives(selsearch, images, model):
    assert "[default: balanced]" in " ".join(selsearch("run", "--help").stdout.split())
    image, firsts = images / "00000.jpg", set()
    for settings in ({}, {"rank": "learned"}, {"rank": "learned", "model": model}):
        options = [f"--{key}={value}" for key, value in settings.items()]
        selsearch("run", image, *options, "--top", 50, "-o", "out.h5", "--overwrite")
        expected = propose(image, **settings)
        with open_proposals("out.h5") as file:
            np.testing.assert_array_equal(file[image.name].boxes, expected.boxes[:50])
            np.testing.assert_array_equal(file[image.name].scores, expected.scores[:50])
            np.testing.assert_array_equal(file[image.name].mask(49), expected.mask(49))
        firsts.add(expected.boxes[:50].tobytes())
        shown = selsearch("info", "out.h5").stdout
        assert ("trained on box labels" in shown) == bool(settings)
        assert "selsearch config balanced" in shown and "colour_spaces" not in shown
    assert len(firsts) == 3
    assert hashlib.sha256(model.read_bytes()).hexdigest() in shown


def test_a_model_that_changes_in_mid_run_is_not_mixed_in(go, searched, model, monkeypatch):
    go("--model", model, output="clean.h5")
    old, search = model.read_bytes(), task.Search.__call__

    def retrain(self, image):
        if image.name == "00002.jpg":
            shutil.copyfile(load_config(rank="learned").model_path, model)
        return search(self, image)

    with monkeypatch.context() as patch:
        patch.setattr(task.Search, "__call__", retrain)
        assert "changed during the run" in go("--model", model, status=1)
    assert "other settings (model: " in go("--model", model, status=1)
    model.write_bytes(old)
    go("--model", model)
    assert len(searched) == 4
    assert contents("out.h5") == contents("clean.h5")


def test_an_image_that_crashes_its_worker_is_named(selsearch, images, monkeypatch):
    class Crashing(task.Search):
        def __call__(self, image):
            return os._exit(9) if image.name == "00002.jpg" else super().__call__(image)

    monkeypatch.setattr(run, "Search", Crashing)
    selsearch("run", images, "-c", "single", "-j", 1, "-o", "out.h5", status=3)
    with open_proposals("out.h5") as file:
        assert file.failures == {"00002.jpg": "the worker crashed (exit status 9)"}
        assert (file.box_counts > 0).tolist() == [True, True, False, True, True, True]


def test_the_stored_config_makes_the_file_again(go):
    go("--seed", 3, "--top", 9, "--no-regions", "--full-resolution")
    Path("again.yaml").write_text(contents("out.h5")["config"])
    go("-c", "again.yaml", output="again.h5")
    assert contents("again.h5") == contents("out.h5")
    assert "regions/data" not in contents("out.h5")


def test_a_rerun_searches_only_new_changed_and_failed_images(go, images, searched):
    (images / "bad.jpg").touch()
    go(status=3)
    make_images(images, range(6, 7), side=64)
    make_images(images, range(2, 3), side=80)
    shutil.copy(images / "00000.jpg", images / "bad.jpg")
    os.utime(images / "00001.jpg", (1, 1))
    assert "(1 changed, 1 failed before, 1 new); 5 already done" in go()
    assert sorted(searched) == ["00002.jpg", "00006.jpg", "bad.jpg"]
    go(output="clean.h5")
    assert contents("out.h5") == contents("clean.h5")
    assert sorted(os.listdir()) == ["clean.h5", "images", "out.h5"]


def test_new_bytes_with_the_old_size_and_time_are_noticed(go, images, searched):
    Image.new("RGB", (30, 30), "red").save(images / "a.bmp")
    os.utime(images / "a.bmp", (1, 1))
    go()
    Image.new("RGB", (30, 30), "blue").save(images / "a.bmp")
    os.utime(images / "a.bmp", (1, 1))
    go()
    assert searched == ["a.bmp"]


@pytest.mark.parametrize("status", [0, 3])
def test_with_nothing_to_do_the_output_is_only_touched(go, images, searched, status):
    if status:
        (images / "bad.jpg").touch()
    go(status=status)
    os.utime("out.h5", (1, 1))
    inode = os.stat("out.h5").st_ino
    go(status=status)
    assert searched == (["bad.jpg"] if status else [])
    assert (os.stat("out.h5").st_ino, os.stat("out.h5").st_mtime > 1) == (inode, True)


def test_images_staged_elsewhere_are_not_searched_again(go, selsearch, images, searched):
    go()
    searched.clear()
    shutil.copytree(images, "scratch", copy_function=shutil.copyfile)
    selsearch("run", "scratch", "-c", "single", "-o", "out.h5")
    assert not searched
    assert contents("out.h5")["image_folder"] == str(Path("scratch").absolute())


@pytest.mark.parametrize("by_list", [False, True])
def test_dropping_images_needs_prune(go, images, searched, by_list):
    Path("list.txt").write_text("\n".join(os.listdir(images)))
    options = ("--list", "list.txt") if by_list else ()
    go(*options)
    before = contents("out.h5")
    (images / "00003.jpg").unlink()
    assert "such as 00003.jpg" in go(*options, status=1)
    assert contents("out.h5") == before
    go("--prune")
    assert not searched
    assert len(contents("out.h5")["images/name"]) == 5


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--seed", 1], "seed: 0, not 1"),
        (["--top", 5], "top: none, not 5"),
        (["--rank", "consensus"], "rank: paper, not consensus"),
        (["--no-regions"], "regions: all, not none"),
        (["--full-resolution"], "max_megapixels: 0.41, not none"),
        (["--shard", "0/1"], "shard: none, not 0/1"),
        (["-c", "fast"], "strategies: preset single, not fast"),
        (["-c", "mine.yaml"], "strategies: 1, not 2 (only one side has scale 1, colour_space H,"),
    ],
)
@pytest.mark.parametrize("finished", [True, False])
def test_settings_are_never_mixed(go, searched, monkeypatch, options, named, finished):
    Path("mine.yaml").write_text("strategies: {colour_spaces: H, similarities: S, k: [90, 99]}")
    if not finished:
        interrupt_at(monkeypatch, 2)
    go(status=0 if finished else 130)
    assert named in go(*options, status=1)
    go(*options, "--overwrite")
    assert len(searched) == 6


def test_an_object_size_is_named_as_the_only_difference():
    plain, sized = (layout.Header(load_config(object_size=size)) for size in (None, "8:40"))
    assert plain.differences(sized)[0] == "object_size: none, not (8, 40)"
    assert not [one for one in plain.differences(sized) if "strategies" in one or "top" in one]


def test_a_model_counts_by_content_and_so_does_the_algorithm(tmp_path):
    def header(name, content, **others):
        (tmp_path / name).write_text(content)
        config = load_config("single", rank="learned", model=tmp_path / name)
        return layout.Header.new(config, **others)

    first = header("a.h5", "one")
    assert not first.differences(header("b.h5", "one"))
    assert first.differences(header("a.h5", "two"))[0].startswith("model: 7692c3ad3540, not")
    assert "algorithm version" in first.differences(header("a.h5", "one", algorithm_version=0))[0]


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [(KeyboardInterrupt, 130, "carries on"), (OSError(errno.ENOSPC, "full"), 1, "no room left")],
)
def test_an_interrupted_overwrite_keeps_the_old_file_and_resumes(
    go, searched, monkeypatch, error, status, message
):
    go("--seed", 1, output="clean.h5")
    go()
    old = contents("out.h5")
    interrupt_at(monkeypatch, 4, error)
    assert message in go("--seed", 1, "--overwrite", status=status)
    assert contents("out.h5") == old
    go("--seed", 1, "--overwrite")
    assert searched == ["00004.jpg", "00005.jpg"]
    assert contents("out.h5") == contents("clean.h5")


def test_a_journal_cut_or_damaged_anywhere_gives_whole_records(tmp_path):
    header = layout.Header(load_config("single"))
    written = journal.Journal(tmp_path)
    for name in "abc":
        written.append(header, journal.frame_record(layout.Record(name, regions=name.encode() * 9)))
    written.close()
    (path,) = tmp_path.iterdir()
    data, lengths = path.read_bytes(), set()
    for cut in range(len(data) - 200, len(data) + 1):
        for rest in (b"", bytes(300), b"\xff" * 300):
            path.write_bytes(data[:cut] + rest)
            read = journal.Journal(tmp_path)
            read.load()
            assert [read.read(name).regions for name in read] == [b"a" * 9, b"b" * 9, b"c" * 9][
                : len(read)
            ]
            lengths.add(len(read))
            read.close()
    assert lengths == {0, 1, 2, 3}


def test_work_survives_when_make_deletes_the_target(go, images, searched):
    (images / "bad.jpg").touch()
    go(status=3)
    before = contents("out.h5")
    os.remove("out.h5")
    go("--allow-failures")
    assert searched == ["bad.jpg"]
    assert contents("out.h5") == before
    assert not Path("out.h5.resume").exists()


def test_other_files_and_inputs_are_not_replaced(go, images):
    Path("out.h5").write_text("precious")
    assert "--overwrite" in go(status=1)
    assert Path("out.h5").read_text() == "precious"
    go("--overwrite")
    assert "is also an input" in go("--overwrite", output=images / "00000.jpg", status=1)


def test_an_empty_output_is_filled_and_keeps_its_permissions(go):
    Path("out.h5").touch(0o600)
    go()
    assert len(contents("out.h5")["images/name"]) == 6
    assert os.stat("out.h5").st_mode & 0o777 == 0o600


def test_an_output_that_cannot_be_made_is_refused_before_any_work(go, searched, monkeypatch):
    assert "is not a folder" in go(output="images/00000.jpg/out.h5", status=1)
    assert "not a regular file" in go(output=os.devnull, status=1)
    for output in ("-", "results/"):
        assert "not the name of a file" in go(output=output, status=2)
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)
    assert "may not write in" in go(status=1)
    assert not searched
    assert os.listdir() == ["images"]


def test_a_file_that_cannot_be_opened_says_why(go, selsearch, monkeypatch):
    go(output="cut.h5")
    os.truncate("cut.h5", 3000)
    os.mkfifo("pipe")
    interrupt_at(monkeypatch, 2)
    go(status=130)
    for path, cause in {
        "out.h5": "is not finished",
        "none.h5": "no such file",
        "images": "is a directory",
        "images/00000.jpg": "not written by selsearch",
        "pipe": "not written by selsearch",
        "cut.h5": "is damaged",
    }.items():
        assert cause in selsearch("info", path, status=1).stderr


def test_an_error_of_the_system_names_the_file_and_the_way_out(go, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied", "trips")

    monkeypatch.setattr(os, "scandir", refuse)
    assert "trips: Permission denied. Change its permissions" in go(status=1)


def test_a_missing_or_empty_folder_leaves_the_output_alone(go, images):
    go()
    before = contents("out.h5")
    shutil.rmtree(images)
    assert "no such file or folder" in go("--prune", "--overwrite", status=1)
    images.mkdir()
    assert "holds no images" in go("--prune", "--overwrite", status=1)
    assert contents("out.h5") == before


def out_of_reach(monkeypatch, folder):
    """As after `chmod 000`, which does not stop root."""

    def refuse(self, name):
        raise PermissionError(errno.EACCES, "Permission denied")

    for path in folder.iterdir():
        os.utime(path)
    monkeypatch.setattr(Folder, "open", refuse)


@pytest.mark.parametrize("options", [[], ["--overwrite"], ["--prune"]])
def test_results_stay_while_their_images_cannot_be_read(go, images, searched, monkeypatch, options):
    go()
    before = contents("out.h5")
    with monkeypatch.context() as patch:
        out_of_reach(patch, images)
        assert "its stored boxes are kept" in go(*options, status=3)
        assert "Every image failed" in go("--seed", 1, "--overwrite", status=1)
    assert contents("out.h5") == before
    make_images(images, range(2, 3), side=80)
    go()
    assert searched == ["00002.jpg"]


def test_results_stay_while_the_targets_of_links_are_away(go, images):
    images.rename("mount")
    images.mkdir()
    for path in Path("mount").absolute().iterdir():
        (images / path.name).symlink_to(path)
    go()
    before = contents("out.h5")
    Path("mount").rename("away")
    for options, status in (([], 1), (["--overwrite"], 3), (["--prune"], 1)):
        go(*options, status=status)
        assert contents("out.h5") == before


def test_another_folder_with_the_same_names_sizes_and_times_is_searched(
    selsearch, images, searched, monkeypatch
):
    def frozen(path, stat=os.stat, **options):
        status = stat(path, **options)
        if not str(path).endswith(".bmp"):
            return status
        same = {"st_mode": status.st_mode, "st_size": status.st_size, "st_dev": 1, "st_ino": 1}
        return SimpleNamespace(**same, st_mtime_ns=1, st_ctime_ns=1, st_ctime=1.0)

    for folder, colour in (("a", "red"), ("b", "blue")):
        Path(folder).mkdir()
        Image.new("RGB", (30, 30), colour).save(f"{folder}/0.bmp")
    monkeypatch.setattr(os, "stat", frozen)
    for folder in "ab":
        selsearch("run", folder, "-c", "single", "-j", 1, "-o", "out.h5", "--overwrite")
    assert searched == ["0.bmp", "0.bmp"]
    out_of_reach(monkeypatch, Path("a"))
    assert (
        "from another folder"
        in selsearch("run", "a", "-c", "single", "-o", "out.h5", status=1).stderr
    )


def test_status_is_never_0_when_nothing_succeeded(selsearch, images, searched):
    (images / "bad.jpg").touch()
    selsearch("run", images / "bad.jpg", "-j", 1, "-o", "out.h5", "--allow-failures", status=3)


def test_a_name_cannot_steer_the_terminal(go, selsearch, images):
    (images / "\x1b[2Jbad\n.jpg").touch()
    for shown in (go(status=3), selsearch("info", "out.h5").stdout):
        assert "\\x1b[2Jbad\\n.jpg" in shown and "\x1b" not in shown


def test_a_second_live_run_is_refused(go):
    with claim(Path("out.h5")):
        assert "Another run is writing" in go(status=1)
    go()


def test_a_disk_that_is_too_small_is_noticed_early(go, monkeypatch):
    monkeypatch.setattr(run, "SIZE_SAMPLE", 2)
    assert "may need" not in go(output="roomy.h5")
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert "but 1.00kB is free" in go()


@pytest.mark.parametrize("most_open", [128, 3])
def test_merged_shards_equal_one_run(go, selsearch, images, monkeypatch, most_open):
    monkeypatch.setattr("selsearch_cli.store.shards.MOST_OPEN", most_open)
    (images / "bad.jpg").touch()
    go(status=3)
    for number in range(9):  # so some are empty
        status = 3 * (shard_of(b"bad", 9) == number)
        go("--shard", f"{number}/9", output=f"shards/{number}.h5", status=status)
    selsearch("merge", *Path("shards").glob("*.h5"), "-o", "merged.h5", status=3)
    shutil.rmtree("shards")
    assert not Path("merged.h5.resume").exists()
    assert contents("merged.h5") == contents("out.h5")


def test_merge_names_what_does_not_fit(go, selsearch, images):
    def merge(*names, output="out.h5", status=1):
        return selsearch(
            "merge", *(f"{one}.h5" for one in names), "-o", output, status=status
        ).stderr

    for number in range(3):
        go("--shard", f"{number}/3", output=f"{number}.h5")
    go("--shard", "0/3", "--seed", 4, output="seed.h5")
    go("--shard", "0/2", output="half.h5")
    make_images(images, range(6, 7), side=64)
    go("--shard", "0/3", output="late.h5")
    go(output="whole.h5")
    assert "Missing shards: 0/3, 2/3." in merge(1)
    assert "1/3 is repeated" in merge(0, 1, 1, 2)
    assert "seed.h5 has other settings than 1.h5 (seed: 4, not 0)" in merge("seed", 1, 2)
    assert "half.h5 is shard 0/2" in merge("half", 1, 2)
    assert "late.h5 saw another listing" in merge("late", 1, 2)
    assert "whole.h5 is not a shard" in merge("whole")
    assert "such as 00006.jpg" in merge(0, 1, 2, output="whole.h5")
    assert "is also an input" in merge(0, 1, 2, output="2.h5")
    assert not Path("out.h5").exists()
    assert "0 to N - 1" in go("--shard", "3/3", status=2)


def test_shards_of_two_folders_merge_only_if_those_are_copies(selsearch, images, searched):
    shutil.copytree(images, "copy")
    make_images(Path("other"), range(6), side=70)
    for folder, number in ((images, 0), ("copy", 1), ("other", 1)):
        selsearch(
            "run",
            folder,
            "-c",
            "single",
            "-j",
            1,
            "--shard",
            f"{number}/2",
            "-o",
            f"{Path(folder).name}.h5",
        )
    assert not selsearch("merge", "images.h5", "copy.h5", "-o", "a.h5").stderr.count("Warning")
    images.rename("away")  # one of the two is enough to tell
    assert (
        "is not the image"
        in selsearch("merge", "images.h5", "other.h5", "-o", "b.h5", status=1).stderr
    )
    shutil.rmtree("copy")
    assert "Neither can be read" in selsearch("merge", "images.h5", "copy.h5", "-o", "c.h5").stderr


def test_kills_at_random_moments(tmp_path):
    assert faults["fault_test"](tmp_path, n_kills=3, n_images=40, seed=0).total() == 3


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_the_dataset_makefile(go, images):
    def make():
        settings = ["SHARDS=2", "OPTIONS=-c single", f"SELSEARCH={shlex.join(SELSEARCH)}"]
        command = ["make", "-j2", "-f", SCRIPTS / "dataset.mk", *settings]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    (images / "bad.jpg").touch()
    assert "merge" in make()
    assert "merge" not in make()
    make_images(images, range(2, 3), side=80)
    make()
    go(status=3)
    assert contents("proposals.h5") == contents("out.h5")


def test_a_dask_cluster_that_loses_a_worker(go, images, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")  # the retry is ours
    distributed = pytest.importorskip("distributed")
    make_images(images, range(6, 60), side=64)
    (images / "bad.jpg").touch()
    dask, local = [sys.executable, "-m", "dask"], ["--host", "127.0.0.1", "--no-dashboard"]
    local += ["--scheduler-file", "cluster.json", "--dashboard-address", "127.0.0.1:0"]
    worker = [*dask, "worker", *local, "--nthreads", "1", "--no-nanny"]
    commands = [[*dask, "scheduler", *local, "--port", "0"], worker, worker]
    processes = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]
    try:
        with distributed.Client(scheduler_file="cluster.json", timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            options = ["-c", "single", "-o", "dask.h5", "--scheduler", client.scheduler.address]
        processes.append(job := subprocess.Popen([*SELSEARCH, "run", images, *options]))
        victim = psutil.Process(processes[1].pid)
        while not victim.children() and job.poll() is None:  # until it holds a batch
            time.sleep(0.01)
        assert job.poll() is None
        victim.kill()
        assert job.wait(120) == 3
    finally:
        for process in processes:
            process.kill()
            process.wait()
    go(status=3)
    assert contents("dask.h5") == contents("out.h5")


def test_a_scheduler_without_dask_names_the_extra(go, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "dask[distributed]" in go("--scheduler", "tcp://127.0.0.1:1", status=1)

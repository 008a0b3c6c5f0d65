"""The pool keeps faults local and memory bounded."""

import logging
import os
import signal
import time
from concurrent.futures import Future

import pytest

from selsearch_cli.errors import OutageError, SelsearchError
from selsearch_cli.parallel import batches, limits, progress, worker
from selsearch_cli.parallel.limits import core_count
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.parallel.pool import map_each, try_each
from selsearch_cli.parallel.worker import Failure


def test_a_fault_costs_only_its_item(tmp_path):
    def square(number):
        if number == 30:
            os._exit(7)
        if number == 31:
            os.kill(os.getpid(), signal.SIGKILL)
        if number == 90 and not (tmp_path / "struck").exists():  # once, so it is innocent
            (tmp_path / "struck").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if number == 32:
            raise SelsearchError("no good")
        return number**2

    outcomes = dict(try_each(square, range(100), jobs=2))
    assert list(outcomes) == list(range(100))
    assert [outcomes.pop(number).reason for number in (30, 31, 32)] == [
        "the worker crashed (exit status 7)",
        "the worker was killed, probably for lack of memory",
        "no good",
    ]
    assert all(result == number**2 for number, result in outcomes.items())


def test_a_hang_costs_only_its_item():
    outcomes = dict(try_each(time.sleep, [0, 1000, 0], jobs=1, timeout=0.7))
    assert outcomes == {0: None, 1000: Failure("no result after 0.7 seconds")}


def test_a_slow_start_does_not_count_against_the_time_limit():
    def load():
        if "LOADED" not in os.environ:
            time.sleep(0.8)
            os.environ["LOADED"] = "yes"

    def work(seconds):
        load()
        time.sleep(seconds)

    outcomes = dict(try_each(work, [1000, 0], jobs=1, timeout=0.5, prepare=load))
    assert outcomes == {1000: Failure("no result after 0.5 seconds"), 0: None}


def test_a_batch_that_turns_slow_hands_back_what_it_has(monkeypatch):
    monkeypatch.setattr(worker, "LONGEST_BATCH_SECONDS", 0.01)
    assert len(list(worker._in_time(time.sleep, [0.02] * 50, []))) == 2


@pytest.mark.parametrize("ordered", [True, False])
def test_what_a_worker_leaves_of_a_batch_goes_out_again(ordered):
    sizes = []

    def first_three(_worker, batch):
        sizes.append(len(batch))
        future = Future()
        future.set_result(([-item for item in batch[:3]], 0.001))
        return future

    done = list(batches.in_batches(range(200), first_three, lambda: 2, 1.0, ordered))
    assert (done if ordered else sorted(done)) == [(item, -item) for item in range(200)]
    assert max(sizes) > 3


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/job", "memory/job/memory.limit_in_bytes"),
        ("0::/", "memory.max"),
    ],
)
def test_no_more_workers_start_than_fit_a_containers_memory(tmp_path, monkeypatch, line, limit):
    monkeypatch.setattr("joblib.cpu_count", lambda: 96)
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    (tmp_path / "own").write_text(line + "\n")
    (tmp_path / limit).parent.mkdir(parents=True, exist_ok=True)
    for text, expected in ((str(3 << 29), 3), (str(100 << 20), 1)):
        (tmp_path / limit).write_text(text + "\n")
        assert (core_count(), core_count(8)) == (expected, 8)


def test_a_worker_keeps_to_its_group_until_none_is_left_untouched():
    seen = {0: [], 1: []}

    def at_once(worker, batch):
        seen[worker] += batch
        future = Future()
        future.set_result((batch, 0.001))
        return future

    assert (
        len(list(batches.in_batches(range(900), at_once, lambda: 2, 0.01, False, [0, 100, 200])))
        == 900
    )
    assert seen[0][:100] == list(range(100)) and seen[1][:100] == list(range(100, 200))
    assert all(len(own) > 200 and own == sorted(own) for own in seen.values())


def test_an_outage_ends_the_work_and_blames_no_item():
    def fetch(number):
        if number == 3:
            raise OutageError("the network is down")

    with pytest.raises(OutageError, match="is down"):
        list(try_each(fetch, range(9), jobs=1))


def test_a_slow_consumer_holds_the_workers_back_and_closing_ends_them(tmp_path):
    def mark(number):
        (tmp_path / str(number)).touch()
        return os.getpid()

    outcomes = try_each(mark, range(100_000), jobs=2, ordered=False)
    _, process = next(outcomes)
    time.sleep(0.5)
    assert len(list(tmp_path.iterdir())) <= 2 * batches.BATCHES_PER_WORKER * batches.LARGEST_BATCH
    outcomes.close()
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)


def test_preparation_comes_first_and_once(tmp_path):
    def prepare():
        time.sleep(0.2)
        (tmp_path / "ready").mkdir()

    ready = map_each(lambda _: (tmp_path / "ready").exists(), range(8), jobs=2, prepare=prepare)
    assert list(ready) == [True] * 8


def test_a_worker_that_cannot_start_ends_the_job():
    with pytest.raises(SelsearchError, match="could not start"):
        list(try_each(abs, range(4), jobs=2, prepare=lambda: os._exit(1)))


def test_map_each_raises_with_the_traceback():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        list(map_each(lambda number: 1 / number, [1, 0], jobs=1))


def test_slurm_limits_the_default_cores(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert (core_count(), core_count(5)) == (1, 5)


def test_a_log_gets_plain_progress_lines(monkeypatch, caplog):
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0)
    with caplog.at_level(logging.INFO, "selsearch_cli"):
        assert list(progress.progress("ab", 2, "Searching")) == ["a", "b"]
    assert caplog.messages[0].startswith("Searching: 1/2 (50%)")


def test_each_failure_is_named_once(caplog):
    Outcome(9, {"file": "No such file", "a.jpg": "/photos/a.jpg: empty"}).log_failures(False)
    assert caplog.messages[:2] == ["file: No such file", "/photos/a.jpg: empty"]


@pytest.mark.parametrize(
    ("n_failed", "n_images", "allow", "status"),
    [
        (0, 5, False, 0),
        (1, 5, False, 3),
        (1, 5, True, 0),
        (2, 199, True, 3),
        (2, 200, True, 0),
        (1, 1, True, 3),
    ],
)
def test_exit_status(n_failed, n_images, allow, status):
    failures = {f"{i}.jpg": "broken" for i in range(n_failed)}
    assert Outcome(n_images, failures).exit_status(allow) == status

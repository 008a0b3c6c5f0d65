"""Buckets and web servers, on the loopback address."""

import io
import os
import re
import sys
import threading
from concurrent.futures import wait
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from containers import boxes_of, encoded, photos, write_tar, write_zip

from selsearch_cli import open_proposals, propose
from selsearch_cli.images import read_image
from selsearch_cli.sources import remote, remote_file
from selsearch_cli.sources.containers import open_containers

pytest.importorskip("aiohttp")
fsspec = pytest.importorskip("fsspec")
pytestmark = pytest.mark.usefixtures("in_this_process")


@pytest.fixture
def run(selsearch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(remote, "PAUSES", (0, 0))
    monkeypatch.setattr(remote_file, "FIRST_BLOCK", 1500)

    def run(*arguments, output="out.h5", status=0):
        return selsearch(
            "run", "-j", 1, *arguments, "-c", "single", "-o", output, status=status
        ).stderr

    return run


def expected(names):
    return {
        name: propose(read_image(encoded(int(name[-5]))).pixels, "single").boxes.tolist()
        for name in names
    }


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_header(self, keyword, value):
        super().send_header(keyword, value)
        if keyword == "Last-Modified" and self.server.has_ranges:  # as full servers do
            changed = os.stat(self.translate_path(self.path)).st_mtime_ns
            super().send_header("ETag", f'"{changed}"')

    def send_head(self):
        server, path = self.server, Path(self.translate_path(self.path))
        server.requests.append((self.command, self.path))
        if server.secret and server.secret not in self.path + self.headers.get("Authorization", ""):
            return self.send_error(403)
        if server.fails(self):
            return self.send_error(503)
        span = re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (span and server.has_ranges and path.is_file()):
            return super().send_head()
        part = path.read_bytes()[int(span[1]) : int(span[2]) + 1]
        self.send_response(206 if part else 416)
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return io.BytesIO(part)


@pytest.fixture
def web(tmp_path):
    (folder := tmp_path / "www").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.requests, server.has_ranges, server.secret = [], True, ""
        server.fails, server.folder = lambda request: False, folder
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("seed", range(8))
def test_a_remote_file_reads_as_a_local_one(monkeypatch, seed):
    monkeypatch.setattr(remote_file, "FIRST_BLOCK", 16)
    monkeypatch.setattr(remote_file, "LARGEST_BLOCK", 64)
    random = np.random.default_rng(seed)
    data = random.bytes([0, 16, 32, 500][seed % 4])
    fetch = (lambda start, end: data[start:end]) if seed < 4 else (lambda start, end: data)
    ours, plain = (
        io.BufferedReader(remote_file.RemoteFile(fetch, data.__len__), 4),
        io.BytesIO(data),
    )
    for _ in range(300):
        if random.random() < 0.3:
            place = (int(random.integers(len(data) + 30)), 0) if random.random() < 0.9 else (0, 2)
            assert ours.seek(*place) == plain.seek(*place)
        length = int(random.integers(60))
        assert ours.read(length) == plain.read(length)


@pytest.mark.parametrize("has_ranges", [True, False])
def test_containers_images_and_folders_on_a_web_server(run, web, has_ranges):
    web.has_ranges = has_ranges
    write_tar(web.folder / "a.tar", photos([0, 1, 2]))
    write_zip(web.folder / "b c.zip", photos([3, 4]))
    (web.folder / "more/deep").mkdir(parents=True)
    for name in ("5.jpg", "more/6.jpg", "more/deep/é 7.jpg"):
        (web.folder / name).write_bytes(encoded(int(name[-5])))
    inputs = [f"{web.url}/{name}" for name in ("a.tar", "b%20c.zip", "5.jpg", "more/")]
    run(*inputs)
    members = [f"a.tar/n01/{n}.jpg" for n in range(3)] + [f"b c.zip/n01/{n}.jpg" for n in (3, 4)]
    assert boxes_of("out.h5") == expected([*members, "5.jpg", "more/6.jpg", "more/deep/é 7.jpg"])
    web.requests.clear()
    assert "Nothing to search" in run(*inputs)
    assert all(method == "HEAD" or "more" in path for method, path in web.requests)
    with open_proposals("out.h5") as file:
        assert np.array_equal(file.image("b c.zip/n01/4.jpg"), read_image(encoded(4)).pixels)


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("size", [999, 1000, 1001, 2000, 3500])
def test_an_image_of_several_blocks_comes_whole(web, monkeypatch, has_ranges, size):
    monkeypatch.setattr(remote, "LARGEST_BLOCK", 1000)
    web.has_ranges, content = has_ranges, np.random.default_rng(size).bytes(size)
    (web.folder / "a.jpg").write_bytes(content)
    assert remote.Remote(web.url).open("a.jpg").read() == content


def test_workers_ask_for_each_new_file_s_version_and_then_for_its_bytes(run, web):
    names = [f"{number}.jpg" for number in range(30)]
    for name in names:
        (web.folder / name).write_bytes(encoded(int(name[-5])))
    run(web.url, "-j", 2)
    for name in names:
        assert [method for method, path in web.requests if path == f"/{name}"] == ["HEAD", "GET"]
    assert boxes_of("out.h5") == expected(names)
    (web.folder / "7.jpg").write_bytes(encoded(8))
    assert "(1 changed); 29 already done" in run(web.url)


def test_reading_ahead_stops_at_a_limit_and_forgets_what_is_no_longer_wanted(web, monkeypatch):
    monkeypatch.setattr(remote, "MOST_READ_AHEAD", 1)
    monkeypatch.setattr(remote, "_read_ahead", {})
    for name in "abc":
        (web.folder / f"{name}.jpg").write_bytes(name.encode() * 9)
    source = remote.Remote(web.url)
    for wanted in ("a", "ab", "c"):
        source.read_ahead({f"{name}.jpg": 1 for name in wanted})
        wait(remote._read_ahead.values())
    assert web.requests == [("GET", "/a.jpg"), ("GET", "/c.jpg")]
    assert [source.open(f"{name}.jpg").read(1) for name in "abc"] == [b"a", b"b", b"c"]
    assert len(web.requests) == 4


def test_a_fault_of_the_network_is_retried_and_never_stored(run, web):
    for number in range(2):
        write_tar(web.folder / f"{number}.tar", photos(range(number, number + 3)))
    (web.folder / "9.jpg").write_bytes(encoded(9))
    seen = set()

    def once(request):
        key = request.command, request.path, request.headers.get("Range")
        return key not in seen and not seen.add(key)

    web.fails = once
    run(f"{web.url}/0.tar")
    before, inputs = Path("out.h5").read_bytes(), [f"{web.url}/{{0..1}}.tar", f"{web.url}/9.jpg"]
    for outage in (
        lambda _: True,
        lambda one: one.command == "GET",
        lambda one: one.command == "GET" and "9.jpg" in one.path,
    ):
        web.fails = outage
        assert "could not be reached in 3 tries" in run(*inputs, "--overwrite", "--prune", status=1)
        assert Path("out.h5").read_bytes() == before
    web.fails = lambda _: False
    run(*inputs)
    assert len(boxes_of("out.h5")) == 7


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("http://{}/a.tar?Signature=hush%2F1", "hush%2F1"),
        ("http://me:hush@{}/a.tar", "bWU6aHVzaA=="),
    ],
)
def test_credentials_reach_the_server_and_nothing_else(run, web, selsearch, caplog, form, secret):
    write_tar(web.folder / "a.tar", {**photos([0]), "bad.jpg": b""})
    web.secret, url = secret, form.format(f"127.0.0.1:{web.server_port}")
    said = run(url, status=3) + run(url.replace("a.tar", "gone.tar"), output="b.h5", status=1)
    assert len(boxes_of("out.h5")) == 1
    web.fails = lambda _: True
    said += run(url, status=1) + selsearch("info", "out.h5", "--json").stdout
    open_containers._open.clear()
    said += selsearch("show", "out.h5", "n01/0", "-o", "a.png", status=1).stderr
    assert "hush" not in said + caplog.text and b"hush" not in Path("out.h5").read_bytes()


@pytest.fixture
def bucket(monkeypatch):
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    s3fs = pytest.importorskip("s3fs")
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "hush",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for key, value in settings.items():
        monkeypatch.setenv(key, value)
    system = s3fs.S3FileSystem(skip_instance_cache=True)
    system.mkdir("sets")
    yield system
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


def test_a_bucket(run, bucket, selsearch):
    for number in range(2):
        bucket.put(
            str(write_tar(Path("a.tgz"), photos([number, 5]))), f"sets/shards/{number}.tar.gz"
        )
    bucket.pipe({f"sets/photos/{name}": data for name, data in photos(range(3)).items()})
    bucket.pipe({"sets/photos/empty.jpg": b"", "sets/photos/.hidden/1.jpg": b""})
    run("s3://sets/shards/*.tar.gz", "-j", 2)
    assert boxes_of("out.h5") == expected(
        f"{n}.tar.gz/n01/{m}.jpg" for n in range(2) for m in (n, 5)
    )
    selsearch("show", "out.h5", "n01/1", "-o", "a.png")
    assert "empty.jpg: the file is empty" in run("s3://sets/photos", output="b.h5", status=3)
    assert boxes_of("b.h5") == expected(photos(range(3)))
    bucket.pipe("sets/photos/n01/1.jpg", encoded(7))
    assert "(1 changed, 1 failed before); 2 already done" in run(
        "s3://sets/photos/", output="b.h5", status=3
    )
    Path("list.txt").write_text("n01/0\ns3://sets/photos/n01/2.jpg\n")
    run("s3://sets/photos", "--list", "list.txt", output="c.h5")
    assert boxes_of("c.h5") == expected(photos([0, 2]))
    assert "holds no images" in run("s3://sets/none", status=1)
    assert "all paths or all URLs" in run("s3://sets/photos", os.curdir, status=2)


def test_a_url_without_fsspec_gives_the_command(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec.core", None)
    assert "pip install s3fs" in run("s3://sets/a.tar", status=1)

"""Images in object storage or on a web server, through fsspec."""

import errno
import io
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import takewhile
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote, unquote

from selsearch_cli._support.batches import batches
from selsearch_cli.errors import OutageError, SelsearchError, UsageError, missing_extra
from selsearch_cli.sources.containers import is_container
from selsearch_cli.sources.containers.base import check_size
from selsearch_cli.sources.names import is_hidden, is_image, stem_of
from selsearch_cli.sources.remote_file import LARGEST_BLOCK, RemoteFile
from selsearch_cli.sources.source import UNKNOWN, Source, hash_of

PAUSES = (0.5, 1, 2, 4, 8)  # seconds between the tries of a request
REQUEST_SECONDS = 120
CONNECTIONS = 16
MOST_READ_AHEAD = 256 << 20  # bytes that wait in one process, after which no more is fetched early
_URL = re.compile(r"(\w[\w+.-]*://)([^/?#]*@)?([^?#]*)(\?[^#]*)?", re.DOTALL)
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"]*=[^\s'\"]*")
# What each kind of store calls the things that change with an object's bytes.
_VERSION_KEYS = ("ETag", "etag", "generation", "sha256", "blob_id", "Last-Modified", "mtime")
_PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"} | dict.fromkeys(
    ("http", "https"), "'fsspec[http]'"
)
# Answers of the server that no second try would change.
_ANSWERS = (
    (FileNotFoundError, errno.ENOENT, (404, 410)),
    (PermissionError, errno.EACCES, (401, 403)),
)


class _Early(NamedTuple):
    """What was fetched ahead of its use. The stamp was taken first, as it must be."""

    stamp: int | None = None
    content: bytes | None = None


_read_ahead: dict[tuple[str, str], Future[_Early]] = {}  # by location and name


def split_url(url: str) -> tuple[str, str]:
    """A URL as it may be stored and shown, and the whole of it if that holds credentials."""
    found = _URL.match(url)
    assert found
    scheme, login, path, query = found.groups("")
    if scheme.lower().startswith("http"):
        path = unquote(path)
    else:  # ? and % belong to an object's name
        path, query = url.removeprefix(scheme + login), ""
    return scheme + path.rstrip("/"), url if login or query else ""


def resolve_urls(urls: Sequence[str]) -> tuple[Remote, list[str]]:
    """The common parent of some URLs, and their names there."""
    shown = dict(map(split_url, urls))
    if len({tuple(url.split("/")[:3]) for url in shown}) > 1:
        raise UsageError("Give URLs of one bucket or server, so that their images have one parent.")
    folders = [
        url.rpartition("/")[0] if is_image(url) or is_container(url) else url for url in shown
    ]
    levels = zip(*(folder.split("/") for folder in folders), strict=False)
    root = "/".join(parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, levels))
    names = [url[len(root) + 1 :] for url in shown]
    given = zip(names, shown.values(), strict=True)
    return Remote(root, {name: url for name, url in given if url}), names


def in_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map`, for a function that mostly waits for the network."""
    pool = ThreadPoolExecutor(CONNECTIONS)
    try:
        for batch in batches(items, 64 * CONNECTIONS):
            yield from pool.map(function, batch)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@cache
def _fetchers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CONNECTIONS)


@dataclass(frozen=True)
class Remote(Source):
    """`location` holds no credentials. `urls` are the inputs that hold some, by their names."""

    urls: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    is_remote = True
    patience = (len(PAUSES) + 1) * REQUEST_SECONDS + sum(PAUSES)

    def __reduce__(self) -> tuple[Any, ...]:
        return Remote, (self.location, self.urls)  # without what a walk has gathered

    def open(self, name: str) -> BinaryIO:
        if is_container(name):
            file = RemoteFile(partial(self._fetch, name), cache(lambda: self._size(name)))
            return io.BufferedReader(file, 1 << 16)
        # Read whole, so that a decoder cannot mistake a lost connection for a damaged image.
        early = _read_ahead.pop((self.location, name), None)
        content = early.result().content if early else None
        return io.BytesIO(self._download(name) if content is None else content)

    def read_ahead(self, stamps: Mapping[str, int]) -> None:
        for key in _read_ahead.keys() - {(self.location, name) for name in stamps}:
            _read_ahead.pop(key).cancel()
        for name, stamp in stamps.items():
            if (self.location, name) not in _read_ahead:
                _read_ahead[self.location, name] = _fetchers().submit(self._early, name, stamp)

    def stamp(self, name: str) -> int:
        early = _read_ahead.get((self.location, name))
        stamp = early.result().stamp if early else None
        return self._stamp(name) if stamp is None else stamp

    def _early(self, name: str, stamp: int) -> _Early:
        fetched = (one for one in list(_read_ahead.values()) if one.done() and not one.cancelled())
        held = sum(len(one.result().content or b"") for one in fetched if not one.exception())
        if held > MOST_READ_AHEAD:
            return _Early()
        with suppress(OSError):  # the download tells what is wrong, if anything is
            stamp = stamp or self._stamp(name)
        return _Early(stamp, self._download(name))

    def _stamp(self, name: str) -> int:
        info = self._info(name)
        version = next((info[key] for key in _VERSION_KEYS if info.get(key)), None)
        return hash_of(self.locate(name), info.get("size"), str(version)) if version else UNKNOWN

    def known_stamp(self, name: str) -> int:
        return self.stamp(name) if name in self._infos else UNKNOWN

    def look_up(self, names: Sequence[str]) -> None:
        def ask(name: str) -> None:
            with suppress(OSError):  # it fails again where the error can be told
                self._info(name)

        for _ in in_threads(ask, [name for name in names if name not in self._infos]):
            pass

    def kind(self, name: str) -> str | None:
        if name and not self._is_web:
            try:
                return "folder" if self._info(name)["type"] == "directory" else "file"
            except FileNotFoundError:
                return None
        # A web server gives a page for a folder, so only the name can tell.
        return "file" if is_image(name) or is_container(name) else "folder"

    def walk(
        self, prefix: str = "", is_wanted: Callable[[str], bool] = is_image
    ) -> tuple[list[str], int]:
        url = self.address(prefix).rstrip("/") + "/" * self._is_web
        found = self._named(self._request(prefix, "find", url, detail=True, timeout=None))
        names = [
            name
            for name in found
            if is_wanted(name) and not any(map(is_hidden, name.removeprefix(prefix).split("/")))
        ]
        return names, len(found) - len(names)

    def glob(self, pattern: str) -> list[str]:
        url = f"{self.address('').rstrip('/')}/{pattern}"
        return self._named(self._request(pattern, "glob", url, detail=True, timeout=None))

    def find(self, entry: str) -> str | None:
        return entry if is_image(entry) else self._by_id.get(entry)

    @cached_property
    def _by_id(self) -> dict[str, str]:
        return {stem_of(name): name for name in sorted(self.walk()[0], reverse=True)}

    @cached_property
    def _infos(self) -> dict[str, Any]:
        return {}

    @property
    def _is_web(self) -> bool:
        return self.location.lower().startswith("http")

    def _named(self, infos: Mapping[str, Any]) -> list[str]:
        """The names of what fsspec listed. A bucket's listing also spares a request per file."""
        root = self._system()._strip_protocol(self.address("")).rstrip("/") + "/"
        names = {
            path.removeprefix(root): one for path, one in infos.items() if path.startswith(root)
        }
        if self._is_web:
            return [unquote(name) for name in names if "?" not in name]
        keys = ("type", "size", *_VERSION_KEYS)
        self._infos.update({n: {k: one[k] for k in keys if k in one} for n, one in names.items()})
        return list(names)

    def _info(self, name: str) -> Any:
        if name not in self._infos:
            self._infos[name] = self._request(name, "info", self.address(name))
        return self._infos[name]

    def _size(self, name: str) -> int:
        if (size := self._info(name).get("size")) is None:
            raise UsageError(f"The server does not state the size of {self.locate(name)}.")
        return size

    def _download(self, name: str) -> bytes:
        content = self._fetch(name, 0, LARGEST_BLOCK)
        if len(content) == LARGEST_BLOCK:
            check_size(size := self._size(name))
            blocks = [content]
            for start in range(LARGEST_BLOCK, size, LARGEST_BLOCK):
                blocks.append(self._fetch(name, start, start + LARGEST_BLOCK))
                if len(blocks[-1]) == size:
                    return blocks[-1]
            content = b"".join(blocks)
        return content

    def _fetch(self, name: str, start: int, end: int) -> bytes:
        """A range of an object, or all of it if the server knows no ranges."""
        return self._request(name, "cat_file", self.address(name), start=start, end=end)

    def address(self, name: str) -> str:
        if name in self.urls:
            return self.urls[name]
        login = next((found[2] for url in self.urls.values() if (found := _URL.match(url))), None)
        scheme, _, path = f"{self.location}/{name}".partition("://")
        return f"{scheme}://{login or ''}{quote(path, '/:[]') if self._is_web else path}"

    def _system(self) -> Any:
        """fsspec keeps one for each process and set of options."""
        options = {}
        if self._is_web:  # trust_env takes proxies and ~/.netrc
            session = {"trust_env": True, "headers": {"Accept-Encoding": "identity"}}
            # fsspec's own retries would multiply ours, and log the URL with its credentials.
            options = {"client_kwargs": session, "encoded": True, "retries": 0}
        try:
            from fsspec.core import url_to_fs

            return url_to_fs(self.address(""), use_listings_cache=False, **options)[0]
        except ImportError as error:
            if packages := _PACKAGES.get(self.location.partition(":")[0].lower()):
                raise missing_extra(f"Reading {self}", "remote", packages) from None
            raise SelsearchError(f"Reading {self} needs fsspec and its driver: {error}") from None
        except ValueError:
            raise UsageError(f"fsspec knows no such kind of storage: {self}") from None

    def _request(
        self,
        name: str,
        method: str,
        url: str,
        timeout: float | None = REQUEST_SECONDS,
        **options: Any,
    ) -> Any:
        """Try again after a fault of the network. No error carries the URL's credentials."""
        system = self._system()
        options |= {"timeout": timeout} if system.async_impl else {}
        for pause in (*PAUSES, None):
            try:
                return getattr(system, method)(url, **options)
            except Exception as error:  # each kind of storage has its own
                # Over HTTP, fsspec's `info` calls every fault a missing file.
                cause = error.__cause__ or error if self._is_web else error
                status = getattr(cause, "status", None)
                if status == 416 or "InvalidRange" in f"{cause}{cause.__cause__}":
                    return b""
                if "support range requests" in str(cause):
                    return self._request(name, method, url, timeout=None)
                for kind, number, statuses in _ANSWERS:
                    if isinstance(cause, kind) or status in statuses:
                        raise kind(number, os.strerror(number), self.locate(name)) from None
                reason = _SECRETS.sub("", str(cause)).rstrip(".") or type(cause).__name__
            if pause is not None:
                time.sleep(pause)
        raise OutageError(
            f"{self.locate(name)} could not be reached in {len(PAUSES) + 1} tries: {reason}. "
            "Check the network and your credentials, and repeat the command."
        )

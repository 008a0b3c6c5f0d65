"""A function over images: on workers, with progress and a time limit, and failures noted."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from selsearch_cli.errors import SelsearchError
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.parallel.pool import try_each
from selsearch_cli.parallel.worker import Failure
from selsearch_cli.sources.containers import is_container, possible_containers
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.listing import Listing

IMAGE_TIMEOUT = 300.0


@dataclass
class ImageMapper:
    """One command's passes over images. An item is a SourceImage or has one as `image`.

    `timeout` is the seconds that one image may take. `failures` gives, by full path, the reason
    for each image that `map` has left out.
    """

    jobs: int | None = None
    timeout: float | None = IMAGE_TIMEOUT
    scheduler: str | None = None
    failures: dict[str, str] = field(default_factory=dict)

    def attempt[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str, **options: Any
    ) -> Generator[tuple[Item, Result | Failure]]:
        """Each item with its result or its Failure. `options` are those of `try_each`.

        The members of a container are taken in the order in which they lie there.
        """
        timeout, starts = self.timeout, [0]
        if items:
            source = _image_of(items[0]).source
            items, starts, seek_seconds = in_storage_order(items)
            timeout = timeout and timeout + seek_seconds + source.patience
            function = _ReadingAhead(function) if source.is_remote else function
        return try_each(
            function, items, jobs=self.jobs, scheduler=self.scheduler, timeout=timeout,
            label=label, starts=starts, **options,
        )  # fmt: skip

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str, **options: Any
    ) -> Iterator[tuple[Item, Result]]:
        """Each item that succeeds, with its result. It is an error if none does."""
        reason, any_succeeded = "", False
        with closing(self.attempt(function, items, label, **options)) as outcomes:
            for item, outcome in outcomes:
                if isinstance(outcome, Failure):
                    self.failures[str(_image_of(item))] = outcome.reason
                    reason = reason or outcome.reason
                else:
                    any_succeeded = True
                    yield item, outcome
        if items and not any_succeeded:
            raise SelsearchError(f"Every image failed. The first: {reason}")

    def outcome(self, n_images: int, **results: Any) -> Outcome:
        return outcome_of(n_images, self.failures, **results)


def outcome_of(n_images: int, failures: Mapping[str, str], **results: Any) -> Outcome:
    """A damaged container counts as one failure, but may have lost any number of images."""
    return Outcome(n_images, failures, lost_more=any(map(is_container, failures)), **results)


@dataclass
class _ReadingAhead:
    """Fetches the files of a batch and of the next one side by side, to hide their latency."""

    function: Callable[[Any], Any]

    def __call__(self, item: Any) -> Any:
        return self.function(item)

    def before_batch(self, items: Sequence[Any]) -> None:
        plain = [image for image in map(_image_of, items) if not (image.offset or image.problem)]
        if plain:
            plain[0].source.read_ahead({image.name: image.stamp for image in plain})


def _image_of(item: Any) -> SourceImage:
    return item if isinstance(item, SourceImage) else item.image


def in_storage_order(items: Sequence[Any]) -> tuple[Sequence[Any], list[int], float]:
    """The items, where each container's begin, and the longest time that reaching one can take."""
    if isinstance(items, Listing) and not items.members:
        return items, [0], 0
    numbers: dict[str, int] = {}
    places, seek_seconds = np.zeros((2, len(items)), np.int64), 0.0
    for position, image in enumerate(map(_image_of, items)):
        if image.offset:
            container = possible_containers(image.name)[0]
            places[:, position] = image.offset, numbers.setdefault(container, len(numbers) + 1)
            seek_seconds = max(seek_seconds, image.seek_seconds)
    order = np.lexsort(places)
    starts = np.flatnonzero(np.diff(places[1, order], prepend=-1)).tolist()
    if isinstance(items, Listing):
        return items.only([items.names[i] for i in order.tolist()]), starts, seek_seconds
    return [items[i] for i in order.tolist()], starts, seek_seconds

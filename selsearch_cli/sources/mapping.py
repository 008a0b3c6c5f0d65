"""A function over images: on workers, with progress and a time limit, and failures noted."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, TypeVar

from selsearch_cli.errors import SelsearchError
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.parallel.pool import try_each
from selsearch_cli.parallel.worker import Failure

Item = TypeVar("Item")
Result = TypeVar("Result")

IMAGE_TIMEOUT = 300.0


@dataclass
class ImageMapper:
    """One command's passes over images. An item is an image or holds one, and `str` names it.

    `timeout` is the seconds that one image may take. `failures` gives, by that name, the reason
    for each image that `map` has left out.
    """

    jobs: int | None = None
    timeout: float | None = IMAGE_TIMEOUT
    scheduler: str | None = None
    failures: dict[str, str] = field(default_factory=dict)

    def attempt(
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str, **options: Any
    ) -> Generator[tuple[Item, Result | Failure], None, None]:
        """Each item with its result or its Failure. `options` are those of `try_each`."""
        return try_each(
            function, items, jobs=self.jobs, scheduler=self.scheduler, timeout=self.timeout,
            label=label, **options,
        )  # fmt: skip

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str, **options: Any
    ) -> Iterator[tuple[Item, Result]]:
        """Each item that succeeds, with its result. It is an error if none does."""
        reason, any_succeeded = "", False
        with closing(self.attempt(function, items, label, **options)) as outcomes:
            for item, outcome in outcomes:
                if isinstance(outcome, Failure):
                    self.failures[str(item)] = outcome.reason
                    reason = reason or outcome.reason
                else:
                    any_succeeded = True
                    yield item, outcome
        if items and not any_succeeded:
            raise SelsearchError(f"Every image failed. The first: {reason}")

    def outcome(self, n_images: int, **results: Any) -> Outcome:
        return Outcome(n_images, self.failures, **results)

"""What a command gives back, and the exit status that follows from its failures."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

log = logging.getLogger(__name__)

SOME_FAILED = 3
ALLOWED_SHARE = 0.01
MOST_NAMED = 10


@dataclass(frozen=True)
class Outcome:
    """What the function behind a command returns.

    Attributes
    ----------
    n_images : int
        The images that it took on.
    failures : mapping of str to str
        The reason for each image that failed, by name.
    figures : dict
        What the command prints with ``--json``.
    text : str
        What it prints otherwise.
    lost_more : bool
        Whether a failure, such as a cut-off container, stands for an unknown number of images.

    Examples
    --------
    >>> outcome = Outcome(200, {"cut.jpg": "the image cannot be decoded"})
    >>> outcome.exit_status(), outcome.exit_status(allow_failures=True)
    (3, 0)
    """

    n_images: int = 0
    failures: Mapping[str, str] = field(default_factory=dict)
    figures: dict[str, Any] = field(default_factory=dict)
    text: str = ""
    lost_more: bool = False

    def exit_status(self, allow_failures: bool = False) -> int:
        """0, or 3 for failures. Those that are allowed are few, and never all of the images."""
        n_failed = len(self.failures)
        few = n_failed <= max(1, ALLOWED_SHARE * self.n_images) and n_failed < self.n_images
        return SOME_FAILED if n_failed and (self.lost_more or not (few and allow_failures)) else 0

    def log_failures(self, allow_failures: bool) -> None:
        if not self.failures:
            return
        for name, reason in islice(self.failures.items(), MOST_NAMED):
            log.warning("%s", reason if f"{name}:" in reason else f"{name}: {reason}")
        summary = f"{len(self.failures):,} of {self.n_images:,} images failed"
        if len(self.failures) > MOST_NAMED:
            summary += f"; the first {MOST_NAMED} are named above"
        if allow_failures and self.exit_status(True):
            covered = f"one image or {ALLOWED_SHARE:.0%}, but not all"
            summary += (
                f". --allow-failures covers {'no damaged container' if self.lost_more else covered}"
            )
        elif not allow_failures and not self.exit_status(True):
            summary += ". With --allow-failures, so few give exit status 0"
        log.warning("%s.", summary)

"""Telling the user which images failed, and the exit status that follows."""

import logging
from collections.abc import Mapping
from itertools import islice

log = logging.getLogger(__name__)

SOME_FAILED = 3
ALLOWED_SHARE = 0.01
MOST_NAMED = 10


def report_failures(failures: Mapping[str, str], n_images: int, allow_failures: bool) -> int:
    """Log the failed images (name: reason) and return the exit status, 0 or 3."""
    if not failures:
        return 0
    for name, reason in islice(failures.items(), MOST_NAMED):
        log.warning("%s", reason if f"{name}:" in reason else f"{name}: {reason}")
    summary = f"{len(failures):,} of {n_images:,} images failed"
    if len(failures) > MOST_NAMED:
        summary += f"; the first {MOST_NAMED} are named above"
    few = len(failures) <= max(1, ALLOWED_SHARE * n_images)
    if few and not allow_failures:
        summary += ". With --allow-failures, so few give exit status 0"
    elif allow_failures and not few:
        summary += f". --allow-failures covers one image or {ALLOWED_SHARE:.0%} of them"
    log.warning("%s.", summary)
    return 0 if few and allow_failures else SOME_FAILED

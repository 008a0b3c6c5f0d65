"""Progress on standard error: a bar on a terminal, a plain line now and then in a log."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator

from tqdm import tqdm

log = logging.getLogger(__name__)

FIRST_LINE_SECONDS = 5.0
LONGEST_SILENCE_SECONDS = 60.0
_LINE = "{desc}: {n_fmt}/{total_fmt} ({percentage:.0f}%), {rate_noinv_fmt}, {remaining} left"


def progress[Item](
    items: Iterable[Item], total: int, label: str, unit: str = "image"
) -> Iterator[Item]:
    """Yield `items`, showing the rate and the time left. An empty label shows nothing."""
    if not label or not log.isEnabledFor(logging.INFO):
        yield from items
    elif sys.stderr.isatty():
        yield from tqdm(items, label, total, unit=unit, leave=False, delay=0.5, smoothing=0.05)
    else:
        started, due = 0.0, FIRST_LINE_SECONDS
        for done, item in enumerate(items, 1):
            yield item
            started = started or time.monotonic()  # a wait for workers says nothing of the rate
            elapsed = time.monotonic() - started
            if elapsed >= due and done < total:
                due = elapsed + min(elapsed, LONGEST_SILENCE_SECONDS)
                line = tqdm.format_meter(
                    done,
                    total,
                    elapsed,
                    prefix=label,
                    unit=f" {unit}s",
                    bar_format=_LINE,
                    initial=1,
                )
                log.info("%s", line)

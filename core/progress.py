"""Progress on standard error: a live bar in a terminal, and a periodic log message elsewhere.

Both appear only if the `edgekit` logger is enabled for INFO.
"""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

Item = TypeVar("Item")
LOG_INTERVAL_SECONDS = 15

logger = logging.getLogger(__name__)
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


@contextmanager
def show_progress(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a callback that accepts the completed amount, in the unit of `total`. `total` may be infinite."""
    started_at = logged_at = time.monotonic()
    logged_amount = 0.0

    def log_progress(completed: float) -> None:
        nonlocal logged_at, logged_amount
        now = time.monotonic()
        if now - logged_at >= LOG_INTERVAL_SECONDS and logged_amount < completed < total < math.inf:
            remaining_seconds = (now - logged_at) * (total - completed) / (completed - logged_amount)
            logger.info(f"{label}: {completed / total:.0%}, {timedelta(seconds=round(remaining_seconds))} left")
            logged_at, logged_amount = now, completed

    if console.is_terminal and logger.isEnabledFor(logging.INFO):
        with Progress(console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label.replace("[", r"\["), total=total if total < math.inf else None)
            yield lambda completed: bar.update(task, completed=completed)
    else:
        yield log_progress
    logger.debug(f"{label}: finished in {time.monotonic() - started_at:.1f} s")


def track_progress(items: Collection[Item], label: str) -> Iterator[Item]:
    """Yield each of `items` under `show_progress`."""
    with show_progress(label, len(items)) as report_progress:
        for completed, item in enumerate(items, 1):
            yield item
            report_progress(completed)

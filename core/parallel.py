"""An order-preserving thread pool map with bounded memory, and the process's parallelism settings."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def get_core_count() -> int:
    """Return the number of CPU cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int | None = None, prefetch_factor: int = 3
) -> Generator[Result, None, None]:
    """Yield `function(item)` in order. Unlike `Executor.map`, prefetch only `ahead` items per thread."""
    thread_count = thread_count or get_core_count()
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > prefetch_factor * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def get_rank_and_world_size() -> tuple[int, int]:
    """Return the values that torchrun sets, or (0, 1) outside torchrun."""
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))

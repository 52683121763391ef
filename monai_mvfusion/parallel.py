"""Ordered work on several cores, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from joblib import cpu_count

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    """The cores that this process may really use, after its affinity mask and container quota."""
    return int(cpu_count())


def thread_map(
    work: Callable[[T], R], items: Iterable[T], *, workers: int | None = None, ahead: int | None = None
) -> Iterator[R]:
    """Yield `work(item)` in order, with at most `ahead` results waiting. Decoders and OpenCV release the GIL."""
    workers = workers or usable_cores()
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > (ahead or 2 * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

"""Ordered work on several cores, in bounded memory."""

import multiprocessing
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from joblib import cpu_count

T = TypeVar("T")
R = TypeVar("R")


_share = threading.local()


@cache
def usable_cores() -> int:
    """The cores that this process may really use, after its affinity mask and container quota."""
    return int(cpu_count())


def own_cores() -> int:
    """The cores that this thread may spread one job over. Worker threads and processes already have a core each."""
    alone = threading.current_thread() is threading.main_thread() and multiprocessing.parent_process() is None
    return usable_cores() if alone else getattr(_share, "cores", 1)


def side_by_side(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Share this thread's cores among a few jobs, if there are enough for all."""
    cores = own_cores() // len(items)
    if len(items) == 1 or not cores:
        return [work(item) for item in items]
    with _pool(len(items), cores) as pool:
        return list(pool.map(work, items))


def thread_map(
    work: Callable[[T], R], items: Iterable[T], *, workers: int | None = None, ahead: int | None = None
) -> Iterator[R]:
    """Yield `work(item)` in order, with at most `ahead` results waiting. Decoders and OpenCV release the GIL."""
    workers = workers or usable_cores()
    pending: deque[Future[R]] = deque()
    pool = _pool(workers, max(own_cores() // workers, 1))
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > (ahead or 2 * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _pool(workers: int, cores_each: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, initializer=setattr, initargs=(_share, "cores", cores_each))

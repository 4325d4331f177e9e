"""The one way that work is spread: an `Executor`, fed a bounded number of tasks at a time."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

TASKS_PER_WORKER = 3  # enough to keep a worker busy behind one slow task
REUSED_BYTES = 12 << 20  # under Pillow's 16 MB blocks, or a decoded photo's would stay on the heap


@dataclass(frozen=True)
class Workers:
    """An executor and the number of tasks that it runs at once."""

    executor: Executor
    count: int
    closing: Event = field(default_factory=Event)
    """Set when no more results are wanted, as after Ctrl-C. A long task should watch it."""

    def map(
        self,
        work: Callable[[T], R],
        items: Iterable[T],
        ahead: int = 0,
        light: Callable[[T], bool] = lambda _: False,
    ) -> Iterator[R]:
        """Results in order. Unlike `Executor.map`, it takes items only as results are taken:
        at most `ahead` are under way (by default, a few for each worker). An item that is too
        `light` to be worth handing over is done in this thread."""
        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                pending.append((_at_once if light(item) else self.executor.submit)(work, item))
                if len(pending) >= (ahead or TASKS_PER_WORKER * self.count):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def _at_once(work: Callable[[T], R], item: T) -> Future[R]:
    future: Future[R] = Future()
    try:
        future.set_result(work(item))
    except Exception as error:  # raised in its turn, after the results before it
        future.set_exception(error)
    return future


def core_count() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def open_workers(threads: int | None = None, scheduler: str | None = None) -> Iterator[Workers]:
    """Threads here (by default one a core), or the Dask cluster at the address `scheduler`."""
    import cv2
    import numpy as np
    from threadpoolctl import threadpool_limits

    if scheduler is not None:
        from detector.core.cluster import open_cluster

        with open_cluster(scheduler) as (remote, count):
            yield Workers(remote, count)
        return
    # Once glibc has seen a block this large freed, it keeps twice as much for reuse. Until then a
    # worker can return its buffers to the system after every image, and fault them in again.
    np.empty(REUSED_BYTES, np.uint8)
    count = threads or core_count()
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    workers = Workers(ThreadPoolExecutor(count), count)
    with threadpool_limits(1), workers.executor:
        try:
            yield workers
        finally:
            workers.closing.set()
            cv2.setNumThreads(opencv_threads)

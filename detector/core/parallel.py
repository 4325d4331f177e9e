"""Parallel work. All of it runs on an `Executor` that is fed a bounded number of tasks."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event
from typing import TypeVar

from detector.core.errors import DetectError, require_count

T = TypeVar("T")
R = TypeVar("R")

TASKS_PER_WORKER = 3  # enough to keep a worker busy behind one slow task

WAIT_SECONDS = 15


@dataclass(frozen=True)
class Workers:
    """An executor and the number of tasks that it runs at once."""

    executor: Executor
    count: int
    closing: Event = field(default_factory=Event)
    """It is set when no more results are wanted, as after Ctrl-C. A long task should watch it."""

    def map(
        self,
        work: Callable[[T], R],
        items: Iterable[T],
        ahead: int = 0,
        light: Callable[[T], bool] = lambda _: False,
    ) -> Iterator[R]:
        """Yield `work(item)` for each item, in order.

        Unlike `Executor.map`, it takes items only as results are taken: at most `ahead` are under
        way (by default, a few per worker). An item that is too `light` to be worth handing over is
        done in this thread.
        """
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


def map_in_threads(work: Callable[[T], R], items: Iterable[T], threads: int) -> list[R]:
    """Map in this many new threads, or for one thread, in the calling one."""
    if threads <= 1:
        return list(map(work, items))
    with ThreadPoolExecutor(threads) as executor:
        return list(Workers(executor, threads).map(work, items))


def _at_once(work: Callable[[T], R], item: T) -> Future[R]:
    future: Future[R] = Future()
    try:
        future.set_result(work(item))
    except Exception as error:  # raised in its turn, after the results before it
        future.set_exception(error)
    return future


def thread_count(threads: int | None) -> int:
    """Return `threads`, or for None or 0 the number of cores that this process may use."""
    require_count(threads, "threads", least=0)
    if threads:
        return int(threads)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def open_workers(threads: int | None = None, scheduler: str | None = None) -> Iterator[Workers]:
    """Start local threads (by default one per core), or use the Dask cluster at `scheduler`."""
    if scheduler is not None:
        with open_cluster(scheduler) as (remote, count):
            yield Workers(remote, count)
        return
    count = thread_count(threads)
    workers = Workers(ThreadPoolExecutor(count), count)
    with workers.executor:
        try:
            yield workers
        finally:
            workers.closing.set()


@contextmanager
def open_cluster(address: str) -> Iterator[tuple[Executor, int]]:
    """Connect to a Dask cluster, and yield its executor and its workers' total of threads."""
    try:
        import distributed
    except ImportError as error:
        message = "--scheduler needs Dask: run `pip install 'dask[distributed]'`."
        raise DetectError(message) from error

    try:
        client = distributed.Client(address, timeout=WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        message = f"No Dask scheduler answers at {address}. Start `dask scheduler`."
        raise DetectError(message) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WAIT_SECONDS)
        except TimeoutError as error:
            message = f"The cluster has no workers. Start `dask worker {address}`."
            raise DetectError(message) from error
        try:
            yield client.get_executor(pure=False), sum(client.nthreads().values())
        except (distributed.KilledWorker, distributed.client.FutureCancelledError) as error:
            raise DetectError(f"The cluster at {address} failed: {error}") from error

"""Moves a long series of tasks from threads to processes, which do not share Python's lock.

The threads begin at once. If much work is left, all but one of them get a process to hand their
tasks to, as soon as that is ready. A process is only ever a faster way: if it cannot start, or
fails, its thread does the task. So it must do no harm to do a task twice.

`multiprocessing` does not serve here. Its fork is unsafe among threads, and its spawn runs the
caller's script again.
"""

import gc
import logging
import operator
import os
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from statistics import median
from typing import IO, Any, Generic, TypeVar, cast

from detector.core import own_process
from detector.core.parallel import Workers, thread_count
from detector.core.progress import log

T = TypeVar("T")
R = TypeVar("R")

WORTH_SECONDS = 3.0  # Work that is left. A process takes about a second of one core to start.
TIMED_TASKS = 16  # The pace is the median of this many, as the first may have to compile.
BATCH_SECONDS, LARGEST_BATCH = 0.1, 16  # Larger batches cost less to hand over, but answer later.

_DEVICES = ("dev",), ("proc",)  # where /dev/stdin and its like are

Process = subprocess.Popen[bytes]


def map_in_processes(
    work: Callable[[T], R], items: Iterable[T], workers: Workers, movable: bool = True
) -> Generator[R]:
    """Yield `work(item)` for each item, in order. Work that is not `movable` stays in threads."""
    if not (movable and isinstance(workers.executor, ThreadPoolExecutor)):
        yield from workers.map(work, items)
        return
    with closing(_Crew(work, workers.count - 1)) as crew:
        for results, error in workers.map(crew.run, crew.batches(iter(items))):
            yield from results
            if error:
                raise error


@contextmanager
def meanwhile(task: Callable[[], None]) -> Iterator[None]:
    """Do a task of some seconds in another process during the block, or else here after it."""
    with beside(task) as answer:
        yield
        failed = answer.exception()
    if failed:
        task()


@contextmanager
def beside(task: Callable[[], None]) -> Iterator[Future[object]]:
    """Try a task in another process, if there is a core for it. The block's end stops it."""

    def attempt() -> object:
        if not process:
            raise ChildProcessError
        return _ask(process, _briefing(operator.call, [task]))

    with ThreadPoolExecutor(1) as thread, ExitStack() as stack:
        process = None
        if _can_start() and thread_count(None) > 1:
            with suppress(OSError):
                stack.callback(_end, process := _new_process())
        yield thread.submit(attempt)


def is_plain_path(path: Path) -> bool:
    """Check that another process would read the same there. A pipe can be read only once."""
    return os.path.isdir(path) or (os.path.isfile(path) and path.parts[1:2] not in _DEVICES)


class _Crew(Generic[T, R]):
    """Up to `size` processes that do one kind of `work`, for any thread."""

    def __init__(self, work: Callable[[T], R], size: int) -> None:
        self._work, self._vacancies, self._closed = work, size if _can_start() else 0, False
        self._started, self._idle = list[Process](), deque[Process]()
        self._seconds = deque[float](maxlen=TIMED_TASKS)

    def batches(self, items: Iterator[T]) -> Iterator[list[T]]:
        """Group the items. Look ahead among them, and start the processes if they would pay."""
        waiting = deque[T]()
        while True:
            size, seconds = 1, self._seconds.copy()
            if len(seconds) == TIMED_TASKS:
                each = max(median(seconds), 1e-4)
                size = max(min(int(BATCH_SECONDS / each), LARGEST_BATCH), 1)
                if self._vacancies:
                    enough = int(WORTH_SECONDS / each) * (self._vacancies + 1) + 1
                    waiting.extend(islice(items, max(enough - len(waiting), 0)))
                    if len(waiting) >= enough:
                        self._start(waiting[0])
            waiting.extend(islice(items, max(size - len(waiting), 0)))
            if not waiting:
                return
            yield [waiting.popleft() for _ in range(min(size, len(waiting)))]

    def run(self, batch: list[T]) -> tuple[list[R], Exception | None]:
        """Return the batch's results, as far as the first error."""
        with suppress(Exception):  # no process is idle, or it has failed and gets no more work
            process = self._idle.pop()
            answers = _ask(process, pickle.dumps(batch))
            self._idle.append(process)
            return answers, None
        results = list[R]()
        try:
            for item in batch:
                if self._closed:
                    break
                started = time.perf_counter()
                results.append(self._work(item))
                self._seconds.append(time.perf_counter() - started)
        except Exception as error:
            return results, error
        return results, None

    def close(self) -> None:
        self._closed = True
        for process in self._started:
            _end(process)

    def _start(self, example: T) -> None:
        count, self._vacancies = self._vacancies, 0
        with suppress(Exception):
            briefing = _briefing(self._work, [example])
            for _ in range(count):
                self._started.append(process := _new_process())
                threading.Thread(target=self._brief, args=(process, briefing), daemon=True).start()

    def _brief(self, process: Process, briefing: bytes) -> None:
        """Its first batch only loads the kernels, so that no result has to wait for that."""
        with suppress(Exception):
            _ask(process, briefing, quietly=True)
            self._idle.append(process)


def _can_start() -> bool:
    """In a frozen or embedded Python, `sys.executable` is some other program."""
    return not hasattr(sys, "frozen") and Path(sys.executable or "").name.lower()[:6] == "python"


def _new_process() -> Process:
    path = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],  # no file in the current folder is imported
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | own_process.ONE_BLAS_THREAD | path,
    )


def _end(process: Process) -> None:
    with suppress(OSError), process:  # waits for it, and closes its pipes
        process.kill()


def _briefing(work: Callable[[T], object], first: list[T]) -> bytes:
    """Return the first question for a process: Pillow's settings, its work, and a batch."""
    from PIL import Image, ImageFile

    pillow = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    return pickle.dumps((pillow, work)) + pickle.dumps(first)


def _ask(process: Process, question: bytes, quietly: bool = False) -> list[Any]:
    """Return a batch's results, and log what the process has logged."""
    _send(cast(IO[bytes], process.stdin), question)
    results, messages = pickle.load(cast(IO[bytes], process.stdout))
    for message in () if quietly else messages:
        log.log(*message)
    return list(results)


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(message)
    pipe.flush()


def _serve() -> None:
    """Answer batches until the parent closes the pipe, or ends."""
    questions, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not pass for an answer
    gc.set_threshold(own_process.GC_THRESHOLD)
    own_process.tune()
    from PIL import Image, ImageFile

    (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES), work = pickle.load(questions)
    records = SimpleQueue[logging.LogRecord]()
    log.addHandler(QueueHandler(records))
    log.setLevel(logging.INFO)
    while True:
        results = list(map(work, pickle.load(questions)))
        logged = [records.get() for _ in range(records.qsize())]
        _send(answers, pickle.dumps((results, [(r.levelno, r.getMessage()) for r in logged])))


if __name__ == "__main__":
    _serve()

"""A Dask cluster as an `Executor`."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from detector.core.errors import DetectError

WAIT_SECONDS = 15


@contextmanager
def open_cluster(address: str) -> Iterator[tuple[Executor, int]]:
    """The executor, and the number of threads that its workers have."""
    try:
        import distributed
    except ImportError as error:
        raise DetectError(
            "--scheduler needs Dask: run `pip install 'dask[distributed]'`."
        ) from error

    try:
        client = distributed.Client(address, timeout=WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DetectError(
            f"No Dask scheduler answers at {address}. Start `dask scheduler`."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WAIT_SECONDS)
        except TimeoutError as error:
            raise DetectError(
                f"The cluster has no workers. Start `dask worker {address}`."
            ) from error
        try:
            yield client.get_executor(pure=False), sum(client.nthreads().values())
        except (distributed.KilledWorker, distributed.client.FutureCancelledError) as error:
            raise DetectError(f"The cluster at {address} failed: {error}") from error

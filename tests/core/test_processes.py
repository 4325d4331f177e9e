import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from itertools import count, islice
from pathlib import Path

import pytest

import detector
from detector.core import processes
from detector.core.parallel import open_workers
from detector.core.processes import is_plain_path, map_in_processes, meanwhile
from detector.core.progress import log
from detector.media.images import read_image, write_image

pytestmark = pytest.mark.slow


def with_pid(number):
    time.sleep(0.005)
    print("Printing does no harm.")
    log.warning("At %d.", number)
    return number, os.getpid()


def failing_at_zero(job):
    number, pid = with_pid(job[0])
    return number // job[1], pid


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def until_another_process(results):
    """Read results up to the first that another process has given."""
    read = []
    for result in islice(results, 30_000):
        read.append(result)
        if result[1] != os.getpid():
            return read
    raise AssertionError("No process took part.")


@pytest.fixture
def workers():
    with open_workers(3) as opened:
        yield opened


def test_long_work_moves_to_processes_in_order_and_with_its_messages(workers, caplog):
    with closing(map_in_processes(with_pid, count(), workers)) as results:
        read = until_another_process(results) + list(islice(results, 200))
    numbers, pids = zip(*read, strict=True)
    assert numbers == tuple(range(len(read)))
    assert all(caplog.messages.count(f"At {number}.") == 1 for number in numbers[-200:])
    assert not any(map(is_running, set(pids) - {os.getpid()}))


def test_short_or_unmovable_work_starts_no_process(workers, monkeypatch):
    started = []
    monkeypatch.setattr(subprocess, "Popen", lambda *words, **_: started.append(words))
    assert len(list(map_in_processes(with_pid, range(40), workers))) == 40
    monkeypatch.setattr(processes, "WORTH_SECONDS", 0)
    assert len(list(map_in_processes(with_pid, range(100), workers, movable=False))) == 100
    assert not started


def test_a_killed_process_loses_nothing(workers):
    with closing(map_in_processes(with_pid, count(), workers)) as results:
        read = until_another_process(results)
        os.kill(read[-1][1], signal.SIGTERM)
        read += islice(results, 300)
    assert [number for number, _ in read] == list(range(len(read)))


def test_an_error_comes_in_its_turn(workers):
    bad = []

    def jobs():
        for number in count():
            if bad == [None]:
                bad[0] = number + 5
            yield number, int(bad != [number])

    results = map_in_processes(failing_at_zero, jobs(), workers)
    read = until_another_process(results)
    bad.append(None)
    with pytest.raises(ZeroDivisionError):
        read.extend(results)
    assert len(read) == bad[0]


def test_work_that_cannot_be_pickled_stays_in_threads(workers, monkeypatch):
    monkeypatch.setattr(processes, "WORTH_SECONDS", 0)
    assert list(map_in_processes(lambda n: -n, range(500), workers)) == [-n for n in range(500)]


@pytest.mark.skipif(sys.platform != "linux", reason="looks in /proc")
def test_processes_end_with_a_killed_parent_and_import_nothing_from_its_folder(tmp_path):
    (tmp_path / "statistics.py").write_text("raise SystemExit")
    program = f"""
import sys
sys.path.append({str(Path(__file__).parents[2])!r})
from {__name__} import *
with open_workers(2) as workers:
    results = map_in_processes(with_pid, count(), workers)
    open("pid", "w").write(str(until_another_process(results)[-1][1]))
    os.kill(os.getpid(), signal.SIGKILL)
"""
    subprocess.run([sys.executable, "-P", "-c", program], cwd=tmp_path, capture_output=True)
    pid, deadline = int((tmp_path / "pid").read_text()), time.monotonic() + 60
    while is_running(pid) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running(pid)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipes_and_devices_are_no_plain_paths(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "file").open("w") as file:
        assert not is_plain_path(Path(f"/dev/fd/{file.fileno()}"))
    assert is_plain_path(tmp_path) and is_plain_path(tmp_path / "file")
    assert not is_plain_path(tmp_path / "pipe")


@pytest.mark.parametrize("options", [{"model": "face-hog"}, {"blur": True}], ids=str)
def test_a_run_gives_the_same_in_processes(example, tmp_path, monkeypatch, options):
    (folder := tmp_path / "in").mkdir()
    photo = read_image(example / "photo.jpg")
    for number in range(60):
        write_image(folder / f"{number}.jpg", photo[number:250, 100:350])
    (folder / "55.jpg").write_bytes(b"")

    def run(threads):
        out = tmp_path / str(threads)
        found = []
        with pytest.raises(detector.DetectError, match=r"55\.jpg"):
            found.extend(detector.run(folder, threads=threads, out=out, **options))
        assert found[-1].image.shape[1] == 250
        copies = {path.name: path.read_bytes() for path in out.glob("[0-9]*.jpg")}
        return [(each.source, list(each.found)) for each in found], copies

    def start_and_wait(crew, example):
        start(crew, example)
        while not crew._idle and crew._started[0].poll() is None:
            time.sleep(0.05)

    def ask(process, question, quietly=False):
        answers.append(not quietly)
        return real_ask(process, question, quietly)

    alone, answers, start, real_ask = run(1), [], processes._Crew._start, processes._ask
    monkeypatch.setattr(processes, "WORTH_SECONDS", 0)
    monkeypatch.setattr(processes._Crew, "_start", start_and_wait)
    monkeypatch.setattr(processes, "_ask", ask)
    assert run(2) == alone and len(alone[1]) == 59 and any(answers)


def write_pid(path):
    path.write_text(str(os.getpid()))


def test_a_task_is_done_meanwhile_or_fails_here(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "thread_count", lambda _: 2)
    with meanwhile(partial(write_pid, tmp_path / "pid")):
        pass
    assert int((tmp_path / "pid").read_text()) != os.getpid()
    with pytest.raises(FileNotFoundError), meanwhile(partial(write_pid, tmp_path / "no" / "pid")):
        pass

"""Several live sources run at once."""

import functools
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import pytest

import detector
from scripts.loopback import cameras
from tests.counting.walks import table
from tests.helpers import DETECT, assert_fails, frames_of, heed_ctrl_c, records, wait_for_lines

pytestmark = pytest.mark.slow


def test_they_share_the_workers_and_one_that_dies_stops_no_other(portrait, tmp_path, detect):
    detector.load("face").detect(portrait)  # so that nothing compiles meanwhile
    with cameras([portrait], rate=20) as server:
        urls = [f"{server.address}/live?channel={n}&seconds={s}" for n, s in enumerate((3, 3, 0.5))]
        words = "-m", "face", "--retry", 0, "--threads", 1, "--json", "-", "--out", tmp_path
        result = detect("run", *urls, *words)
    assert_fails(result, "/live (3)")
    sources = [record["source"][-3:] for record in records(result.stdout)]
    counts = Counter(sources)
    assert min(counts["(1)"], counts["(2)"]) > max(0.7 * max(counts.values()), 3 * counts["(3)"])
    assert {"(1)", "(2)", "(3)"} == set(sources[:20]) and "channel" not in result.stdout
    assert len(frames_of(tmp_path / "stream-2.mp4")) == counts["(2)"]


def test_files_at_urls_still_come_in_turn(example, served):
    urls = [f"{served}/clip.mp4?copy={n}" for n in range(3)]
    found = [(r.source[-3:], r.frame) for r in detector.run([*urls, example / "photo.jpg"], "face")]
    assert found == [(f"({n})", k) for n in (1, 2, 3) for k in range(20)] + [("jpg", None)]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_each_is_counted_by_its_own_lines_through_a_drop(astronaut, tmp_path, stop):
    frames = [astronaut[:240, x : x + 320] for x in range(0, 140, 10)]
    with cameras(frames + frames[::-1], rate=20) as server:
        urls = [f"{server.address}/{name}" for name in ("gate", "yard", "small")]
        lines = "--line=door=50%,0,50%,100%@gate", "--line=far=900,0,900,99@3", "--interval=1"
        files = "--csv=a.csv", "--visits=v.csv", "--json=a.jsonl"
        words = [*DETECT, "count", *urls, "-m", "face", *lines, *files]
        process = subprocess.Popen(
            words, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
        )
        try:
            wait_for_lines(tmp_path / "v.csv", 2, process)
            server.down.add("/yard")
            time.sleep(1.5)
            server.down.clear()
            wait_for_lines(tmp_path / "v.csv", 7, process)
            server.stalled.add("/yard")
            process.send_signal(stop)
            said = process.communicate(timeout=6)[1]
        finally:
            process.kill()
    assert "'far' lies outside" in said and "is back after" in said and "Traceback" not in said
    rows = table(tmp_path / "a.csv")
    gate, yard = ([row for row in rows if row["source"] == url] for url in urls[:2])
    assert {row["name"] for row in gate} == {"door"} and all(row["in"] for row in gate)
    assert {row["name"] for row in yard} == {"picture"} and any(not row["in"] for row in yard)
    crossings = sum(int(row["in"]) + int(row["out"]) for row in gate)
    assert crossings == sum(row["name"] == "door" for row in table(tmp_path / "v.csv")) >= 4
    again = detector.count(tmp_path / "a.jsonl", lines={"door": "50%,0,50%,100%@gate"})
    assert sum(row["in"] + row["out"] for row in again if row["name"] == "door") == crossings


@pytest.fixture
def served(example, tmp_path):
    """This server cannot seek, so the clip gets its index at its start, as on the web."""
    with (
        av.open(example / "clip.mp4") as source,
        av.open(tmp_path / "clip.mp4", "w", options={"movflags": "faststart"}) as copy,
    ):
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.dts is not None:
                packet.stream = stream
                copy.mux(packet)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("step", ["counting.counter.Counter.push", "counting.table.Table.add"])
@pytest.mark.parametrize("count", [1, 2])
def test_ctrl_c_within_a_frame_leaves_the_table_and_the_records_alike(
    astronaut, tmp_path, step, count
):
    module, owner, method = step.rsplit(".", 2)
    script = f"""
import os, signal, time
from detector.cli.main import main
from detector.{module} import {owner} as owner
def interrupted(self, given, *more, real=owner.{method}):
    real(self, given, *more)
    if any("direction" in visit for visit in given) if more else any(self.so_far.values()):
        owner.{method} = real
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.2)
owner.{method} = interrupted
main()"""
    frames = [astronaut[:240, x : x + 320] for x in range(0, 140, 10)]
    with cameras(frames + frames[::-1], rate=20) as server:
        urls = [f"{server.address}/{name}" for name in ("gate", "yard")[:count]]
        words = "--line=door=50%,0,50%,100%@gate", "--interval=1", "--csv=a.csv", "--json=a.jsonl"
        command = [sys.executable, "-c", script, "count", *urls, "-m", "face", *words]
        subprocess.run(command, cwd=tmp_path, timeout=60, capture_output=True, check=False)
    again = detector.count(tmp_path / "a.jsonl", lines={"door": "50%,0,50%,100%@gate"})
    totals = [
        sum(int(row["in"]) + int(row["out"]) for row in rows if row["name"] == "door")
        for rows in (table(tmp_path / "a.csv"), again)
    ]
    assert totals[0] == totals[1] > 0

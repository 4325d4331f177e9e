import csv
import functools
import itertools
import shutil
import signal
import socket
import subprocess
import threading
import time
from datetime import datetime
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import av
import pytest
from PIL import Image

from detector.counting.tally import COLUMNS
from detector.media.sources import without_secrets
from tests.helpers import (
    DETECT,
    assert_fails,
    frames_of,
    heed_ctrl_c,
    records,
    run_faces,
    wait_for_lines,
    write_video,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def served(tmp_path):
    """The address of a server for `tmp_path`, at which /live is a camera that dies."""
    visits = itertools.count()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path.startswith("/unstated"):
                self.send_response(200)
                self.end_headers()
                return self.wfile.write((tmp_path / "a.webm").read_bytes())
            if self.path == "/live-once" and next(visits):
                return self.send_error(503)
            if not self.path.startswith(("/live", "/slow")):
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=cut")
            self.end_headers()
            jpeg = (tmp_path / "photo.jpg").read_bytes()
            count, pause = (10, 0.2) if self.path == "/slow" else (60, 0.02)
            for _ in range(count):
                self.wfile.write(
                    b"--cut\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
                    % (len(jpeg), jpeg)
                )
                time.sleep(pause)

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_stream_that_dies_keeps_its_output_and_hides_its_password(
    example, served, tmp_path, detect
):
    shutil.copy(example / "photo.jpg", tmp_path)
    result = detect(
        "run",
        f"http://me:secret@{served}/live?key=secret",
        "-m",
        "face",
        "--json",
        "-",
        "--out",
        tmp_path,
        *("--retry", 0),
    )
    assert_fails(result, "stopped after 60 frames")
    assert "secret" not in result.stdout + result.stderr.split("GET")[-1].partition("\n")[2]
    assert len(frames_of(tmp_path / "stream.mp4")) == len(records(result.stdout)) > 0


def test_a_file_at_a_url_loses_no_frames(example, served, tmp_path, detect):
    detect("run", example / "clip.mp4", "--out", tmp_path)
    assert len(run_faces(detect, f"http://{served}/clip.mp4")[1]) == 20


def test_a_missing_camera_stream_or_video_gets_a_message(tmp_path, detect):
    (tmp_path / "text.mp4").write_text("hello")
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        result = detect(
            "run", 97, f"http://127.0.0.1:{unanswered.getsockname()[1]}/", tmp_path / "text.mp4"
        )
    assert_fails(result, "Cannot open camera 97", "Connection refused", "text.mp4")


def test_a_camera_of_jpegs_is_timed_by_arrival(portrait, served, tmp_path, detect):
    Image.fromarray(portrait).save(tmp_path / "photo.jpg")
    run_faces(detect, tmp_path / "photo.jpg")  # so that nothing compiles meanwhile
    detect("run", tmp_path / "photo.jpg", "--export", "csv", earlier := tmp_path / "a.csv")
    _, scanned = run_faces(
        detect,
        f"http://{served}/slow",
        "--retry",
        0,
        "--out",
        tmp_path / "out",
        "--export",
        "csv",
        earlier,
    )
    assert scanned[-1]["frame"] == 9 and scanned[-1]["time"] > 1.2  # at FFmpeg's 25 a second: 0.36
    assert frames_of(tmp_path / "out" / "stream.mp4")[-1][0] > 1.2
    assert "face" in earlier.read_text()


@pytest.mark.parametrize("name", ["a.webm", "unstated"])
def test_a_webm_of_unstated_length_is_a_file(portrait, served, tmp_path, detect, name):
    with av.open(str(tmp_path / "a.webm"), "w", options={"live": "1"}) as output:
        stream = output.add_stream("libvpx-vp9", 25, width=200, height=160)
        for _ in range(40):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(portrait, format="rgb24")))
        output.mux(stream.encode(None))
    result, scanned = run_faces(detect, f"http://{served}/{name}")
    assert result.exit_code == 0, result.stderr
    assert [record["frame"] for record in scanned] == list(range(40))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("http://host/s?user=me@example.com&token=SECRET", "http://host/s"),
        ("http://host:80/s?to=a@b/SECRET#SECRET", "http://host:80/s"),
        ("http://host?user=me@example.com&token=SECRET", "http://host"),
        ("rtsp://me:SECRET@[::1]:554/a/b", "rtsp://[::1]:554/a/b"),
        ("rtsp://me@x.org:SECRET@SECRET@host/a", "rtsp://host/a"),
        ("rtsp://me:SECRET/SECRET@host/a", "rtsp://host/a"),
        ("rtsp://me:12/SECRET@host/a", "rtsp://host/a"),
        ("rtsp://me:SECRET?SECRET@host/a", "rtsp://..."),
        ("rtsp://me:SECRET/a#SECRET@host/a", "rtsp://..."),
        ("rtsp://host/cam/user=me@x.org&password=SECRET", "rtsp://host/cam/..."),
        ("http://host/s;session=SECRET", "http://host/..."),
        ("me:SECRET@host/s?key=SECRET", "host/s"),
    ],
)
def test_no_part_of_a_urls_secrets_is_shown(url, shown):
    assert without_secrets(url) == shown


def test_a_token_reaches_neither_records_nor_messages(example, served, tmp_path, detect):
    shutil.copy(example / "clip.mp4", tmp_path)
    detect("run", example / "clip.mp4", "--out", tmp_path / "web")
    query = "?user=me@example.com&token=SECRET"
    words = [f"http://{served}/{name}{query}" for name in ("web/clip.mp4", "absent")]
    result, scanned = run_faces(
        detect, *words, f"http:/typo{query}", "--export", "csv", tmp_path / "a.csv"
    )
    ours = [line for line in result.output.splitlines() if '"GET ' not in line]
    assert len(scanned) == 20 and "SECRET" not in "".join(ours) + (tmp_path / "a.csv").read_text()


def test_a_stream_that_drops_is_opened_again(portrait, served, tmp_path, detect):
    Image.fromarray(portrait).save(tmp_path / "photo.jpg")
    run_faces(detect, tmp_path / "photo.jpg")
    result, scanned = run_faces(detect, f"http://{served}/live", "--end", 4, "--out", tmp_path)
    assert result.exit_code == 0 and "Opening it again" in result.stderr
    for key in ("frame", "time", "clock"):
        assert all(a[key] < b[key] for a, b in pairwise(scanned))
    assert any(record.get("gap") for record in scanned) and scanned[-1]["frame"] >= 60
    assert len(frames_of(tmp_path / "stream.mp4")) == len(scanned)


def test_a_stream_that_stays_down_is_given_up(portrait, served, tmp_path, detect):
    Image.fromarray(portrait).save(tmp_path / "photo.jpg")
    result, scanned = run_faces(detect, f"http://{served}/live-once", "--retry", 1)
    assert_fails(result, "stopped after 60 frames", "did not come back in 1 s")
    assert scanned


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_live_rows_come_as_they_end_show_the_gap_and_are_never_lost(
    portrait, served, tmp_path, detect, stop
):
    Image.fromarray(portrait).save(tmp_path / "photo.jpg")
    detect("count", write_video(tmp_path / "a.mp4", [portrait]), "-m", "face")  # compiles
    earlier = b"s,2020-01-01T00:00:00+00:00,2020-01-01T00:01:00+00:00,picture,face,0,0,0,0,\r\n"
    (path := tmp_path / "a.csv").write_bytes(",".join(COLUMNS).encode() + b"\r\n" + earlier)
    words = [
        *DETECT,
        "count",
        f"http://{served}/live",
        "-m",
        "face",
        "--interval",
        "1",
        "--csv",
        path,
    ]
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
    ) as process:
        wait_for_lines(path, 9, process)
        process.send_signal(stop)
        assert "(down for " in process.stdout.read()
    kept, *rows = csv.DictReader(path.read_text().splitlines())
    assert kept["source"] == "s" and all(a["end"] == b["start"] for a, b in pairwise(rows))
    assert abs(datetime.fromisoformat(rows[-1]["end"]).timestamp() - time.time()) < 60
    assert {row["peak"] for row in rows} >= {"", "1"} and {row["in"] for row in rows} == {"", "0"}
    assert_fails(detect("count", tmp_path / "a.mp4", "--csv", path), "counts of a live source")


def test_a_live_run_that_is_started_again_adds_to_its_files(portrait, served, tmp_path, detect):
    Image.fromarray(portrait).save(tmp_path / "photo.jpg")
    journal, export, table = (tmp_path / name for name in ("a.jsonl", "a.csv", "table.csv"))
    words = "run", f"http://{served}/live", "-m", "face", "--track", "--end", 1, "--json", journal
    run_faces(detect, tmp_path / "photo.jpg")  # so that nothing compiles meanwhile
    detect(*words, "--export", "csv", export)
    before = journal.read_bytes(), export.read_bytes()
    journal.write_bytes(before[0] + b'{"source": "torn by a power c')
    assert detect(*words, "--export", "csv", export).exit_code == 0
    assert journal.read_bytes().startswith(before[0]) and export.read_bytes().startswith(before[1])
    assert len(records(journal.read_text())) == export.read_text().count("\n") - 1
    assert len(records(journal.read_text())) > before[0].count(b"\n")
    for _ in range(2):  # the recount of live records is no live table
        result = detect("count", journal, "--csv", table)
        assert result.exit_code == 0 and "0 in, 0 out" in result.stdout, result.output
    assert [row["peak"] for row in csv.DictReader(table.open())].count("") >= 1
    for option in (["--json", journal], ["--export", "csv", export]):
        assert_fails(detect("run", tmp_path / "photo.jpg", *option), "of a live source")

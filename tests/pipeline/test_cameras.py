"""Real protocols, against servers on loopback. Every frame shows its own number."""

import shutil
import socket
import threading
import time
from itertools import islice, pairwise
from types import SimpleNamespace

import numpy as np
import pytest

import detector
from detector.media import containers, feed
from detector.media.frames import Page
from tests.pipeline.servers import (
    RATE,
    Broadcast,
    number_of,
    numbered_frame,
    own_certificate,
    rtsp_camera,
    transport_stream,
    web_server,
)

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    detector.load("face").detect(numbered_frame(0))


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl on PATH")
    folder = tmp_path_factory.mktemp("certificates")
    ours, other = (own_certificate(folder / f"{name}.pem") for name in ("ours", "other"))
    misnamed = own_certificate(folder / "misnamed.pem", "DNS:camera.invalid")
    return SimpleNamespace(ours=ours, other=other, misnamed=misnamed)


def numbers(url, most=None, **options):
    return [
        number_of(record.image) for record in islice(detector.run(url, "face", **options), most)
    ]


def test_every_frame_of_live_hls_comes_once_with_its_own_time():
    with web_server(Broadcast(seconds=2, count=3)) as address:
        scans = list(detector.run(f"{address}/a.m3u8", "face"))
    assert [number_of(record.image) for record in scans] == list(range(6 * RATE))
    assert np.median(np.diff([r.clock for r in scans])) == pytest.approx(1 / RATE, rel=0.05)


def test_hls_segments_may_be_longer_than_the_timeout(monkeypatch, caplog):
    monkeypatch.setattr(containers, "TIMEOUT_SECONDS", 2)
    with web_server(Broadcast(seconds=6, count=3, ready=2)) as address:
        assert numbers(f"{address}/a.m3u8", 13 * RATE) == list(range(13 * RATE))
    assert "again" not in caplog.text


def test_hls_that_drops_repeats_no_frame(caplog):
    with web_server(Broadcast(seconds=1, count=6, ready=2, down=(1.5, 3))) as address:
        seen = numbers(f"{address}/a.m3u8")
    assert all(a < b for a, b in pairwise(seen)) and seen[-1] == 6 * RATE - 1
    assert "Opening it again" in caplog.text


@pytest.mark.parametrize("transport", ["TCP", "UDP"])
def test_rtsp_works_with_a_camera_that_has_one_transport(transport):
    with rtsp_camera(transport) as url:
        seen = numbers(url, 10, retry=0)
    assert len(seen) == 10 and all(a < b for a, b in pairwise(seen))


def test_rtsp_whose_video_stalls_while_its_sound_goes_on_is_opened_again(monkeypatch, caplog):
    monkeypatch.setattr(containers, "TIMEOUT_SECONDS", 3)
    with rtsp_camera("TCP", stall_after=20) as url:
        assert any(record.gap for record in islice(detector.run(url, "face"), 25))
    assert "sent no video" in caplog.text


def test_a_stream_over_http_that_falls_silent_is_given_up(monkeypatch):
    def serve():
        with server.accept()[0] as camera:
            camera.recv(4096)
            camera.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + transport_stream(range(70)))
            hung_up.append(not ended.wait(containers.SEGMENT_SECONDS / 2))

    monkeypatch.setattr(containers, "TIMEOUT_SECONDS", 2)
    ended, hung_up = threading.Event(), []
    with socket.create_server(("127.0.0.1", 0)) as server:
        (thread := threading.Thread(target=serve)).start()
        with pytest.raises(detector.DetectError, match="stopped after"):
            numbers(f"http://127.0.0.1:{server.getsockname()[1]}/a.ts", retry=0)
        ended.set(), thread.join()
    assert hung_up == [False]


@pytest.mark.parametrize("name", ["a.ts", "a.m3u8"])
def test_https_is_verified_against_ssl_cert_file(certificate, monkeypatch, name):
    def served(pem):
        content = (lambda _: transport_stream(range(20))) if name == "a.ts" else Broadcast(1, 2, 3)
        return web_server(content, pem)

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate.ours))
    with served(certificate.ours) as address:
        assert numbers(f"{address}/{name}") == list(range(20))
    for trusted, shown in (certificate.ours, certificate.other), (certificate.misnamed,) * 2:
        monkeypatch.setenv("SSL_CERT_FILE", str(trusted))
        with served(shown) as address, pytest.raises(detector.DetectError, match="certificate"):
            numbers(f"{address}/{name}")


def test_the_segments_of_a_trusted_playlist_are_verified_too(certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate.ours))
    with (
        web_server(Broadcast(1, 2, 3), certificate.other) as other,
        web_server(Broadcast(1, 2, 3, base=other), certificate.ours) as address,
        pytest.raises(detector.DetectError, match="SSL_CERT_FILE"),
    ):
        numbers(f"{address}/a.m3u8")


def test_live_hls_over_https_loses_no_frame(certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate.ours))
    with web_server(Broadcast(seconds=1, count=3), certificate.ours) as address:
        assert numbers(f"{address}/a.m3u8") == list(range(3 * RATE))


def scanned_of(arrivals, scan_seconds, slack):
    """A simulation of `keeping_up`: how late each frame that is scanned is taken up."""
    schedule, reader, free, waiting, lates = feed.Schedule(slack), 0.0, 0.0, None, []
    for number, arrival in enumerate(arrivals):
        now = max(reader, arrival)
        due = schedule.due(number / RATE, now, now - reader)
        if waiting is not None and max(free, reader) <= max(due, now):
            lates.append(max(free, reader) - waiting / RATE)
            now, free = max(now, free), max(free, reader) + scan_seconds
        elif waiting is not None:
            now = max(now, due)
        reader, waiting = now, number
    return lates


@pytest.mark.parametrize(("burst", "slack"), [(1, 0), (20, 0), (20, 3), (120, 3)])
def test_frames_drop_only_when_scanning_is_too_slow_and_the_delay_stays_bounded(burst, slack):
    arrivals = [(n // burst + 1) * burst / RATE for n in range(6000)]
    assert len(scanned_of(arrivals, 0.8 / RATE, slack)) == len(arrivals) - 1
    slow = scanned_of(arrivals, 3 / RATE, slack)
    assert len(slow) == pytest.approx(2000, rel=0.15) and max(slow) < burst / RATE + slack + 0.5


def test_a_camera_drops_stale_frames_and_says_how_many(caplog):
    taken, finished = threading.Event(), threading.Event()

    def camera():
        for number in range(100):
            yield Page(number, time.monotonic(), None, 0)
            taken.wait(10)
        finished.set()

    frames = feed.keeping_up(camera(), "camera", 0)
    assert next(frames).index == 0
    taken.set()
    finished.wait(10)
    assert [frame.index for frame in frames] == [99] and "98 of 100 frames" in caplog.text

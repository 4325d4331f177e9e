import os
import shlex
import shutil
import signal
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest

from detector.core.boxes import as_boxes, iou
from detector.core.detections import Detections
from detector.pipeline.motion import Motion
from scripts.example_data import write_clip
from tests.helpers import (
    DETECT,
    assert_fails,
    found,
    frames_of,
    has_head,
    heed_ctrl_c,
    records,
    run_faces,
    wait_for_lines,
    with_matrix,
    write_video,
)

TIMES = [0, 0.1, 0.2, 0.5, 0.55, 0.6, 1.2, 1.3, 1.4, 1.5]


@pytest.fixture(scope="module")
def phone_clip(tmp_path_factory, astronaut):
    """On its side with a rotation tag, 301 px wide, at an uneven rate, with a tone."""
    path = tmp_path_factory.mktemp("phone") / "phone.mov"
    with av.open(str(path), "w") as output:
        output.metadata["location"] = "+12.3456+065.4321/"
        video, audio = (
            output.add_stream("libx264", 10, {"bf": "0"}),
            output.add_stream("aac", 44100, layout="mono"),
        )
        codec = video.codec_context
        codec.height, codec.width, codec.pix_fmt = 301, 256, "yuv444p"
        video.codec_context.time_base = Fraction(1, 1000)
        for time_ in TIMES:
            frame = av.VideoFrame.from_ndarray(
                np.rot90(astronaut[:256, 80:381]).copy(), format="rgb24"
            )
            frame.pts = round(1000 * time_)
            output.mux(video.encode(frame))
        tone = av.AudioFrame.from_ndarray(
            np.sin(np.arange(70000, dtype=np.float32) / 16)[None] / 2, "fltp", "mono"
        )
        tone.sample_rate, tone.pts = 44100, 0
        output.mux([*audio.encode(tone), *audio.encode(None), *video.encode(None)])
    return with_matrix(path, 0, 1, -1, 0)


def scan(detect, clip, *words):
    return records(detect("run", clip, "-m", "face", "--json", "-", *words).stdout)


def test_a_phone_clip_is_upright_and_its_copy_keeps_timing_and_sound(
    phone_clip, astronaut, tmp_path, detect
):
    scanned = scan(detect, phone_clip, "--out", tmp_path)
    assert [(r["frame"], r["time"], r["width"]) for r in scanned] == [
        (n, t, 301) for n, t in enumerate(TIMES)
    ]
    assert iou(as_boxes(scanned[0]["detections"][0]["box"]), as_boxes([95, 60, 195, 180])) > 0.5
    copy = frames_of(tmp_path / "phone.mp4")
    assert [time_ for time_, _ in copy] == pytest.approx(TIMES, abs=1e-3)
    assert np.median(np.abs(copy[0][1][:, :301].astype(int) - astronaut[:256, 80:381])) < 6
    with av.open(str(tmp_path / "phone.mp4")) as container:
        assert (
            container.streams.video[0].codec_context.name == "h264"
            and "location" not in container.metadata
        )
        sound = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    assert len(sound) / 48000 == pytest.approx(1.6, abs=0.1) and sound.std() > 0.2


def test_the_copy_plays_in_chromium(phone_clip, tmp_path, detect, page):
    scan(detect, phone_clip, "--out", tmp_path)
    (tmp_path / "play.html").write_text('<video src="phone.mp4" muted autoplay></video>')
    page.goto((tmp_path / "play.html").as_uri())
    page.wait_for_function("document.querySelector('video').ended")
    size, length = page.evaluate(
        "(v => [v.videoWidth, v.duration])(document.querySelector('video'))"
    )
    assert size == 302 and length == pytest.approx(1.6, abs=0.1)


@pytest.mark.parametrize("extra", [[], ["--track"]])
def test_every_start_and_end_choose_frames_and_the_copy_keeps_the_rest(
    example, tmp_path, detect, extra
):
    scanned = scan(
        detect,
        example / "clip.mp4",
        "--every",
        3,
        "--start",
        0.5,
        "--end",
        1.5,
        "--out",
        tmp_path,
        *extra,
    )
    assert [record["frame"] for record in scanned] == [5, 8, 11, 14]
    assert [t for t, _ in frames_of(tmp_path / "clip.mp4")] == pytest.approx(np.arange(10) / 10)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_cut_off_video_gives_what_it_has_and_a_message(tmp_path, detect, rng, suffix):
    write_clip(
        whole := tmp_path / f"whole.{suffix}", rng.integers(0, 256, (60, 64, 64, 3), np.uint8)
    )
    assert detect("run", whole, "--out", tmp_path / "out").exit_code == 0
    content = (tmp_path / "out" / "whole.mp4" if suffix == "mp4" else whole).read_bytes()
    (cut := tmp_path / f"cut.{suffix}").write_bytes(content[: len(content) // 2])
    assert_fails(result := detect("run", cut, "--json", "-"), "cut off or damaged")
    assert 15 < len(records(result.stdout)) < 45


@pytest.mark.parametrize("extra", [[], ["--track"], ["--motion"], ["--every", "3"]], ids=str)
def test_a_video_resumes_to_the_unbroken_records(example, tmp_path, detect, extra):
    words, path = (
        ["run", example / "clip.mp4", "-m", "face", *extra, "--json"],
        tmp_path / "a.jsonl",
    )
    whole = detect(*words, "-").stdout
    path.write_text(whole[: len(whole) // 2])
    for _ in range(2):
        detect(*words, path, "--resume")
        assert path.read_text() == whole


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
@pytest.mark.slow
def test_stopping_leaves_a_playable_copy_whole_records_and_the_export(astronaut, tmp_path, stop):
    write_clip(tmp_path / "long.mp4", [astronaut[:256, 100:356]] * 1500)
    words = [
        *DETECT,
        "run",
        tmp_path / "long.mp4",
        "-m",
        "face",
        "--out",
        tmp_path / "out",
        "--json",
        tmp_path / "a.jsonl",
        *("--export", "csv", tmp_path / "a.csv"),
    ]
    with subprocess.Popen(words, stderr=subprocess.PIPE, preexec_fn=heed_ctrl_c) as process:
        wait_for_lines(tmp_path / "a.jsonl", 20, process)
        process.send_signal(stop)
        assert b"Traceback" not in process.stderr.read()
    count = len(records((tmp_path / "a.jsonl").read_text()))
    # The signal may come between a frame and its record.
    assert count < 1500 and abs(len(frames_of(tmp_path / "out" / "long.mp4")) - count) <= 1
    assert (tmp_path / "a.csv").read_text().count("\n") > count and not list(tmp_path.rglob(".*.*"))


def test_motion_keeps_a_moving_face_and_a_still_one_on_any_threads(astronaut, tmp_path, detect):
    frames = np.full((30, 240, 640, 3), 128, np.uint8)
    for number, frame in enumerate(frames):
        frame[20:220, :160] = astronaut[20:220, 145:305]
        if number > 5:
            frame[20:220, 300 + 4 * number :][:, :160] = astronaut[20:220, 145:305]
    write_clip(clip := tmp_path / "clip.mp4", frames)
    moving = scan(detect, clip, "--motion", "--threads", 1)
    assert [len(record["detections"]) for record in moving] == [1] * 6 + [2] * 24
    assert moving == scan(detect, clip, "--motion", "--threads", 3)


def test_a_gap_is_bridged_by_tracks_and_covered_by_blur(astronaut, tmp_path, detect):
    frames = np.array([astronaut[:256, 100:356]] * 9)
    frames[4] = np.indices((256, 256)).sum(axis=0)[:, :, None] // 4 % 2 * 255  # stripes: no face
    write_clip(clip := tmp_path / "clip.mp4", frames)
    tracked = scan(detect, clip, "--track", "--export", "mot", tmp_path / "mot.txt")
    assert [[each["id"] for each in record["detections"]] for record in tracked] == [[1]] * 9
    assert tracked[4]["detections"][0]["bridged"]
    assert np.loadtxt(tmp_path / "mot.txt", delimiter=",")[:, :2].tolist() == [
        [n + 1, 1] for n in range(9)
    ]
    scan(detect, clip, "--blur", "--out", tmp_path / "out")
    assert (
        np.abs(
            np.diff(
                frames_of(tmp_path / "out" / "clip.mp4")[4][1][70:170, 85:165].astype(int), axis=1
            )
        ).max()
        < 30
    )


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
@pytest.mark.slow
def test_the_window_and_pyav_work_in_one_process(example, tmp_path):
    words = [*DETECT, "run", example / "clip.mp4", "-m", "face", "--show", "--out", tmp_path]
    subprocess.run(["xvfb-run", "-a", *words], check=True, timeout=120)
    assert len(frames_of(tmp_path / "clip.mp4")) == 20
    blind = {key: value for key, value in os.environ.items() if "DISPLAY" not in key}
    assert b"needs a screen" in subprocess.run(words, env=blind, capture_output=True).stderr


def test_motion_looks_for_small_objects_in_a_large_change_now_and_then_and_when_seen():
    def least_heights(seen):
        watcher, heights = Motion(40), []
        for number in range(9):
            grey = np.zeros((300, 400), np.uint8)
            grey[50:250, 100:200] = 200 * (number % 2)
            regions = watcher.query(grey).regions
            watcher.saw(seen)
            if number:
                assert regions[-1, :4].tolist() == [100, 50, 200, 250]
                heights.append(regions[-1, 4])
        return heights

    assert least_heights(Detections()) == [100, 100, 0, 100] * 2
    assert least_heights(found([120, 60, 150, 112], [0.9])) == [40, 40, 0, 40] * 2


MATRICES = {  # and the stored picture that each shows upright
    (-1, 0, 0, 1): np.fliplr,
    (1, 0, 0, -1): np.flipud,
    (-1, 0, 0, -1): lambda p: np.rot90(p, 2),
    (0, 1, -1, 0): np.rot90,
    (0, -1, 1, 0): lambda p: np.rot90(p, -1),
    (0, 1, 1, 0): lambda p: p.swapaxes(0, 1),
    (0, -1, -1, 0): lambda p: np.rot90(p, 2).swapaxes(0, 1),
}


@pytest.mark.parametrize("aspect", [Fraction(1), Fraction(2), Fraction(1, 2)], ids=float)
@pytest.mark.parametrize("matrix", MATRICES, ids=str)
@pytest.mark.slow
def test_frames_are_stretched_turned_and_mirrored_as_a_player_does(
    portrait, tmp_path, detect, matrix, aspect
):
    stored = MATRICES[matrix](portrait)[:: aspect.denominator, :: aspect.numerator]
    clip = write_video(tmp_path / "a.mp4", [stored] * 2, sample_aspect_ratio=aspect)
    _, scanned = run_faces(
        detect, with_matrix(clip, *matrix), "--motion", "--out", tmp_path / "out"
    )
    assert all(has_head(r) and (r["width"], r["height"]) == (200, 160) for r in scanned)
    ((_, copy), _) = frames_of(tmp_path / "out" / "a.mp4")
    assert np.median(np.abs(copy.astype(int) - portrait)) < 6
    with av.open(str(tmp_path / "out" / "a.mp4")) as container:
        assert (container.streams.video[0].sample_aspect_ratio or 1) == 1


def with_tone(path, frames, layout):
    with av.open(str(path), "w") as output:
        video = output.add_stream("libx264", 10, width=200, height=160)
        audio = output.add_stream("ac3", 48000, layout=layout)
        wave = np.sin(np.arange(4800 * len(frames), dtype=np.float32) / 16) / 4
        tone = av.AudioFrame.from_ndarray(
            np.tile(wave, (audio.codec_context.layout.nb_channels, 1)), "fltp", layout
        )
        tone.sample_rate, tone.pts = 48000, 0
        for pixels in frames:
            output.mux(video.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        output.mux([*audio.encode(tone), *audio.encode(None), *video.encode(None)])
    return path.read_bytes()


@pytest.mark.parametrize("kind", ["joined.ts", "b-frames.avi", "late.mkv", "late.mp4", "late.ts"])
@pytest.mark.slow
def test_times_rise_evenly_and_the_copy_has_the_right_length(portrait, tmp_path, detect, kind):
    frames, clip = [np.roll(portrait, n, axis=1) for n in range(20)], tmp_path / kind
    if kind == "joined.ts":  # its sound also goes from stereo to 5.1
        clip.write_bytes(
            with_tone(clip, frames[:10], "stereo") + with_tone(clip, frames[10:], "5.1")
        )
    else:
        write_video(clip, frames, start=10 * ("late" in kind), options={"bf": "3"})
    result, scanned = run_faces(detect, clip, "--out", tmp_path / "out")
    assert result.exit_code == 0, result.stderr
    assert [r["time"] for r in scanned] == pytest.approx(np.arange(20) / 10, abs=0.02)
    with av.open(str(tmp_path / "out" / clip.with_suffix(".mp4").name)) as copy:
        assert (
            copy.duration / 1e6 == pytest.approx(2, abs=0.06) and copy.streams.video[0].frames == 20
        )
        if kind == "joined.ts":
            sound = np.concatenate([frame.to_ndarray()[0] for frame in copy.decode(audio=0)])
            assert min(sound[9600:38400].std(), sound[57600:86400].std()) > 0.05


@pytest.mark.parametrize(("suffix", "start"), [("avi", 0), ("mkv", 10), ("flv", 0)])
def test_other_cut_off_containers_are_said_to_be(tmp_path, detect, rng, suffix, start):
    noise = rng.integers(0, 256, (50, 64, 64, 3), np.uint8)
    clip = write_video(tmp_path / f"a.{suffix}", noise, rate=25, start=start)
    assert detect("run", clip).exit_code == 0
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size * 6 // 10])
    assert_fails(detect("run", clip), "cut off or damaged")


@pytest.mark.parametrize("tags", [(9, 9, 18), (9, 9, 16), (1, 1, 1), (2, 2, 2)], ids=str)
def test_the_copy_has_the_colours_of_the_original(portrait, tmp_path, detect, tags):
    names = ("colorspace", "color_primaries", "color_trc")
    flat = np.full_like(portrait, (200, 40, 60))
    clip = write_video(
        tmp_path / "a.mov", [flat] * 2, pix_fmt="yuv420p10le", **dict(zip(names, tags, strict=True))
    )
    detect("run", clip, "--out", tmp_path / "out")
    with av.open(str(tmp_path / "out" / "a.mp4")) as container:
        frame = next(container.decode(video=0))
    assert (frame.color_primaries, frame.color_trc) == tags[1:]
    assert frame.colorspace == tags[0] or av.__version__ < "18"
    error = np.abs(frame.to_ndarray(format="rgb24").astype(int) - frames_of(clip)[0][1])
    assert error.mean(axis=(0, 1)).max() < 4  # single pixels vary from one encoding to the next


def test_tags_that_are_not_utf8_do_not_matter(portrait, tmp_path, detect):
    clip = write_video(tmp_path / "a.avi", [portrait] * 2)
    clip.write_bytes(clip.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert len(run_faces(detect, clip)[1]) == 2


def test_a_screen_that_is_dead_gets_a_message(example):
    words, dead = [*DETECT, "run", example / "photo.jpg", "--show"], {"DISPLAY": ":9753"}
    done = subprocess.run(words, env=os.environ | dead, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and done.stderr.startswith("Error: --show"), done.stderr


@pytest.mark.skipif(
    not all(map(shutil.which, ["xvfb-run", "xdotool"])), reason="needs Xvfb, xdotool"
)
@pytest.mark.parametrize("name", ["photo.jpg", "slow.mp4"])
@pytest.mark.slow
def test_closing_the_window_ends_the_run_cleanly(example, portrait, tmp_path, name):
    shutil.copy(example / "photo.jpg", tmp_path)
    write_video(tmp_path / "slow.mp4", [portrait] * 300, rate=1)
    closer = f"{shlex.quote(sys.executable)} -c {shlex.quote(CLOSE_WINDOW)} $id"
    script = (
        f'"$@" & id=$(xdotool search --sync --onlyvisible --name quit); sleep 2; {closer}; wait $!'
    )
    words = "xvfb-run", "-a", "bash", "-c", script, "-", *DETECT, "run", tmp_path / name, "--show"
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "Traceback" not in done.stderr + done.stdout


CLOSE_WINDOW = """
import ctypes as c, struct, sys
x = c.CDLL("libX11.so.6")
x.XOpenDisplay.restype = c.c_void_p
screen, window = c.c_void_p(x.XOpenDisplay(None)), int(sys.argv[1])
kind, delete = (x.XInternAtom(screen, name, 0) for name in (b"WM_PROTOCOLS", b"WM_DELETE_WINDOW"))
event = struct.pack("iLiPLLil", 33, 0, 1, 0, window, kind, 32, delete).ljust(192, bytes(1))
x.XSendEvent(screen, c.c_ulong(window), 0, c.c_long(0), event), x.XCloseDisplay(screen)
"""
"""What a window manager sends when the close button is pressed."""

"""Where the bundled models spend their time, and how it grows."""

import cProfile
import pstats

import numpy as np

import detector
from scripts.harness import face_frames, main, median_of, milliseconds, street_frames

STEPS = {
    "networks": ("<built-in method onnxruntime.capi.onnxruntime_pybind11_state.run>",),
    "resizing and smoothing": ("<resize>", "_smooth", "<warpAffine>"),
    "gradients and binning": ("_pool_votes",),
    "resampling to levels, and normalising": ("_planes", "_features"),
    "scoring": ("as_bytes", "rough_sums", "windows_over", "_scan"),
    "box regression": ("_read", "regress_windows"),
}


def where_time_goes(_):
    for name in ("person", "person-hog", "face", "face-hog"):
        model, frames = detector.load(name), street_frames() if "person" in name else face_frames()
        model.detect(frames[0])
        profile, plain = cProfile.Profile(), []
        for frame in frames * 5:  # in turns, so that a noisy moment hits both alike
            plain.append(milliseconds(model, [frame]))
            profile.runcall(model.detect, frame)
        whole = np.mean(plain)
        own = [(key[2], value[2]) for key, value in pstats.Stats(profile).stats.items()]
        steps = {
            step: 200 * sum(t for n, t in own if n in names) / len(frames)
            for step, names in STEPS.items()
        }
        steps |= {"Python and suppression": whole - sum(steps.values()), "all": whole}
        print(f"{name}:", ", ".join(f"{step} {time:.1f}" for step, time in steps.items()))


def pixel_scaling(_):
    """Mosaics of the same frames, so that each pixel has the same things in it."""
    frames = street_frames()
    mosaic = np.vstack(
        [np.hstack([frames[(6 * row + col) % 20] for col in range(6)]) for row in range(5)]
    )
    groups = [
        frames,
        [mosaic[:1080, :1920].copy(), mosaic[1080:2160, 1920:].copy()],
        [mosaic[:2160].copy()],
    ]
    for name in ("person", "person-hog", "face", "face-hog"):
        model = detector.load(name)
        times = median_of(
            5, *(lambda g=g, model=model: milliseconds(model, g) / g[0].size * 3e6 for g in groups)
        )
        print(
            f"{name}: ns a pixel at 640x480, 1080p and 4K: {times.round(1)}; "
            f"ratio {times[2] / times[0]:.2f}"
        )


if __name__ == "__main__":
    main(where_time_goes, pixel_scaling)

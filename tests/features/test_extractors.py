import cv2
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.features import channels, gradients
from detector.features.channels import Channels
from detector.features.dalal_triggs import DalalTriggs
from detector.features.extractor import Lattice
from detector.features.gradients import smoothed
from detector.features.hog import FLAT_PATCH_ENERGY, Hog
from detector.features.pixels import Grey, equalise, without_shading
from detector.features.resample import placement_of, resample_row, taps_for
from tests.helpers import seeds

compiled_resample_row = numba.njit(resample_row)


def slow_votes(image, pool, table):
    rows, cols = (-(-side // pool) for side in image.shape[:2])
    spare = [(1, 1 + n * pool - side) for n, side in zip((rows, cols), image.shape, strict=False)]
    padded = np.pad(image.astype(float), [*spare, (0, 0)], "edge")
    dx, dy = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
    strongest = (dx**2 + dy**2).argmax(axis=2)[:, :, None]
    dx, dy = (np.take_along_axis(d, strongest, 2)[:, :, 0] for d in (dx, dy))
    angle = np.rint(np.arctan2(dy, dx) / (2 * np.pi) * len(table)).astype(int) % len(table)
    votes = np.hypot(dx, dy)[:, :, None] * table[angle]
    return votes.reshape(rows, pool, cols, pool, -1).mean(axis=(1, 3))


def slow_resample(pooled, pool, lattice, radius):
    def tents(start, count, limit):
        source = np.arange(-100, limit + 100)
        centres = (start + (np.arange(count) + 0.5) * lattice.step) / pool - 0.5
        reach = max(radius * lattice.step / pool, 1)
        weights = np.maximum(0, reach - np.abs(source - centres[:, None]))
        return (
            weights / weights.sum(axis=1, keepdims=True) @ np.eye(limit)[source.clip(0, limit - 1)]
        )

    down, across = (
        tents(lattice.y, lattice.rows, len(pooled)),
        tents(lattice.x, lattice.cols, pooled.shape[1]),
    )
    return np.einsum("ry,yxk,cx->rck", down, pooled, across, optimize=True)


@given(seeds, st.integers(1, 40), st.integers(1, 70), st.integers(1, 4))
def test_pooled_votes_equal_numpy(seed, height, width, pool):
    image = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    table = gradients.vote_table(gradients.orientation_votes(18, True))
    ours, slow = gradients.pooled_votes(image, pool, table), slow_votes(image, pool, table)
    np.testing.assert_allclose(ours, slow, atol=1e-3)


@given(seeds, st.floats(-20, 20), st.floats(3, 17), st.integers(1, 30), st.sampled_from([16, 20]))
def test_resampling_equals_a_product_with_tent_matrices(seed, origin, step, width, depth):
    pooled = np.random.default_rng(seed).random((9, width, depth), np.float32)
    lattice, cells = Lattice(origin, -origin, step, 3, 5), np.empty((5, 7, depth), np.float32)
    plan, line = taps_for(pooled, placement_of(lattice, 4, 1.25), 5, 7), pooled[0].flatten()
    for row in range(5):
        compiled_resample_row(pooled, plan, row, line, cells.ravel(), row * 7 * depth)
    np.testing.assert_allclose(cells, slow_resample(pooled, 4, lattice.grown(1), 1.25), atol=1e-5)


def test_hog_equals_the_formula_of_its_paper(astronaut):
    image, hog = astronaut[:80, 150:254].copy(), Hog(8)
    cells = slow_resample(hog.prepare(image), 4, Lattice(-8, -8, 8, 12, 15), 1)
    unsigned = slow_votes(smoothed(image), 4, gradients.orientation_votes(9, False))
    cells = np.dstack([cells[:, :, :18], slow_resample(unsigned, 4, Lattice(-8, -8, 8, 12, 15), 1)])
    energy, expected = (cells[:, :, 18:27] ** 2).sum(axis=2), np.zeros((10, 13, 32))
    for row, col, block in np.ndindex(10, 13, 4):
        y, x = row + block // 2, col + block % 2
        norm = np.sqrt(energy[y : y + 2, x : x + 2].sum() + FLAT_PATCH_ENERGY)
        clipped = np.minimum(cells[row + 1, col + 1, :27] / norm, 0.2)
        expected[row, col, :27] += clipped / 2
        expected[row, col, 27 + block] = clipped[:18].sum() / np.sqrt(18)
    np.testing.assert_allclose(hog(image), expected, atol=1e-5)


@pytest.mark.parametrize("cols", [1, 25, 32, 33, 70])
def test_channels_equal_numpy_to_a_grey_level(astronaut, cols):
    image, extractor = astronaut[:60, 150 : 150 + 4 * cols].copy(), Channels(4)
    pool, prepared = extractor.pool, extractor.prepare(image)
    red, green, blue = (
        image.reshape(60 // pool, pool, -1, pool, 3).mean(axis=(1, 3)).transpose(2, 0, 1)
    )
    colours = np.dstack([(red + 2 * green + blue) / 4, red - green, blue - (red + green) / 2])
    np.testing.assert_allclose(prepared[:, :, 13:], colours, atol=1e-3)
    cells = slow_resample(prepared, pool, Lattice(-4, -4, 4, 17, cols + 2), channels.BLUR)
    boxes, scaling = cv2.blur(cells, (3, 3))[1:-1, 1:-1], channels._SCALING
    scale = scaling[0] / (boxes[:, :, [12]] + channels.FLAT_PATCH_MAGNITUDE) + scaling[2]
    scale += scaling[1] / (boxes[:, :, [13]] + channels.DARK_PATCH_BRIGHTNESS)
    values = np.dstack([each * scale + scaling[3] for each in (cells[1:-1, 1:-1], boxes)])
    assert np.abs(extractor(image) - 255 * np.sqrt(values.clip(0, 1))).max() < 1.01


@pytest.mark.parametrize(
    ("extractor", "tolerance"),
    [(Hog(8), 1e-5), (Hog(6), 1e-5), (Channels(4), 0.01), (Grey(1), 0), (DalalTriggs(8), 0.02)],
    ids=str,
)
def test_a_mirrored_image_gives_permuted_features(astronaut, extractor, tolerance):
    image = astronaut[:96, 150:270].copy()
    grid, mirrored = extractor(image), extractor(image[:, ::-1].copy())
    permuted = grid.ravel()[extractor.mirror(*grid.shape[:2])].astype(float)
    assert np.abs(permuted - mirrored.ravel()).mean() <= tolerance


def test_equalising_removes_a_ramp_and_a_change_of_contrast(rng):
    patch = rng.integers(0, 100, (1, 19, 19)).astype(float)
    lit = 2 * patch + np.arange(19) * 2 + 10
    np.testing.assert_allclose(*(equalise(without_shading(p)) for p in (lit, patch)), atol=0.03)
    assert np.array_equal(equalise(np.full((1, 5, 5), 7)), np.full((1, 25), 0.5))


@pytest.mark.parametrize("size", [(1, 1), (1, 5), (5, 1), (2, 2), (37, 53)], ids=str)
def test_smoothing_equals_opencvs(rng, size):
    image = rng.integers(0, 256, (*size, 3), np.uint8)
    assert np.array_equal(smoothed(image), cv2.GaussianBlur(image, (3, 3), 0))

import numpy as np
import pytest
from hypothesis import given

from detector.training.augment import cropped, warped
from tests.helpers import seeds

BOX = np.array([80.0, 50, 120, 150])


def picture():
    pixels = np.zeros((200, 200, 3), np.uint8)
    pixels[50:150, 80:120] = 255
    return pixels


@given(seeds)
def test_a_crop_keeps_the_box_on_its_object_and_most_of_it_in_view(seed):
    pixels, box = cropped(picture(), BOX, 0.2, np.random.default_rng(seed))
    rows, cols = pixels[:, :, 0].nonzero()
    shown = [cols.min(), rows.min(), cols.max() + 1, rows.max() + 1]
    assert shown == box.clip(0, np.tile(pixels.shape[1::-1], 2)).tolist()
    assert pixels.size < picture().size and len(rows) >= 0.8**2 * 40 * 100


def test_from_above_the_top_is_wider_and_the_height_is_the_same():
    seen = warped(picture(), np.array([100, 100]), 100, 0, 1, 0.2)
    widths = (seen[:, :, 0] > 127).sum(axis=1)
    assert np.flatnonzero(widths)[[0, -1]].tolist() == [50, 149]
    assert widths[[51, 148]] == pytest.approx([40 / 0.8, 40 / 1.2], abs=1.5)

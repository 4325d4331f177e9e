import numpy as np
from hypothesis import given

from detector.core.boxes import areas, clip, covered, intersections
from detector.features.pyramid import Region, merged
from tests.helpers import random_boxes, seeds


@given(seeds)
def test_merged_regions_cover_the_originals_and_do_not_overlap(seed):
    rng = np.random.default_rng(seed)
    given_rows = np.hstack([random_boxes(rng, 12, 200), np.sort(rng.random((12, 2)))])
    rows = np.array(merged(Region(*row) for row in given_rows))
    shares = covered(given_rows[:, :4], rows[:, :4])
    around = rows[shares.argmax(axis=1)]
    assert np.allclose(shares.max(axis=1), 1)
    assert (around[:, 4] <= given_rows[:, 4]).all() and (around[:, 5] >= given_rows[:, 5]).all()
    assert np.count_nonzero(intersections(rows[:, :4], rows[:, :4])) == len(rows)


@given(seeds)
def test_tiles_fill_their_region_once_and_are_small(seed):
    box = random_boxes(np.random.default_rng(seed), 1, 900, (5, 700)) - 100
    tiles = np.array(list(Region(*box[0]).tiles((600, 500), (100, 150))))[:, :4]
    assert np.isclose(areas(tiles).sum(), areas(box)[0]) and np.allclose(covered(tiles, box), 1)
    assert np.count_nonzero(intersections(tiles, tiles)) == len(tiles)
    inside = clip(tiles, 600, 500)
    assert (inside[:, 2:] - inside[:, :2] <= (101, 151)).all()

import cv2
import numpy as np
import pytest

from detector.classify import descriptors, vocabularies
from detector.classify.describing import FEATURES
from detector.classify.descriptors import Gist, LabHistogram, LineHistogram, NetworkMeans
from detector.classify.vocabularies import spatial_pyramid
from detector.features.extractor import resize_to


@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.parametrize("size", [(4, 4), (19, 19), (256, 40)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_descriptors_are_finite_at_any_size_even_when_blank(toy_network, astronaut, name, size):
    images = [cv2.resize(astronaut, size), np.zeros((*size[::-1], 3), np.uint8)]
    descriptor = NetworkMeans(toy_network) if name == "network" else FEATURES[name].learn(images, 0)
    photo, blank = map(descriptor, images)
    assert photo.shape == blank.shape and np.isfinite([photo, blank]).all()


def stripes():
    return np.tile(np.repeat(np.uint8([40, 200]), 8)[None, :, None], (128, 8, 3))


def test_gist_and_lines_tell_upright_stripes_from_level_ones():
    for image, orientation, angle in ((stripes(), 0, 9), (stripes().swapaxes(0, 1).copy(), 4, 0)):
        assert Gist()(image).reshape(4, 8, 16).sum(axis=(0, 2)).argmax() == orientation
        assert LineHistogram()(image)[:36].reshape(2, 18).sum(axis=0).argmax() == angle


def test_the_colour_histogram_holds_roots_of_shares():
    histogram = LabHistogram()(stripes())
    assert len(histogram) == 4 * 14 * 14
    np.testing.assert_allclose(histogram[histogram > 0] ** 2, [0.5, 0.5], atol=1e-6)


def test_the_spatial_match_weighs_a_match_by_how_close_it_is():
    a = np.repeat([[0, 1]], 2, axis=0)
    pyramids = [spatial_pyramid(words, 2, levels=2) for words in (a, a[:, ::-1])]
    assert np.minimum(*pyramids).sum() == 0.5  # all four match, but only over the whole image
    assert pyramids[0].sum() == 1


@pytest.mark.parametrize("side", [32, 64, 96, 128])
def test_gist_on_a_stride_is_close_to_gist_at_every_pixel(astronaut, side, monkeypatch):
    def every_pixel(_, padded):
        frequencies = np.arange(padded**2).reshape(padded, padded)
        return [(1, frequencies, descriptors._gabors(padded))]

    pixels = resize_to(astronaut, side, side)
    ours = descriptors.Gist()(pixels)
    monkeypatch.setattr(descriptors, "_bands", every_pixel)
    np.testing.assert_allclose(ours, descriptors.Gist()(pixels), rtol=0.02)


def test_k_means_finds_clusters_and_survives_points_that_are_all_alike(rng):
    middles = np.float32([[0, 0], [10, 0]])
    points = np.float32(middles.repeat(300, axis=0) + rng.normal(0, 0.5, (600, 2)))
    centres = vocabularies._k_means(points, 2, 0)
    np.testing.assert_allclose(centres[centres[:, 0].argsort()], middles, atol=0.1)
    assert (vocabularies._k_means(np.ones((600, 2), np.float32), 5, 0) == 1).all()

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from detector import DetectError
from detector.media import images
from detector.media.folders import walk
from detector.media.images import image_size, read_image, to_pixels


@pytest.fixture
def photo(astronaut):
    return astronaut[:96, 150:280]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(6, 1), (8, -1), (3, 2)])
def test_exif_rotation_is_applied(tmp_path, photo, suffix, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(photo, turns)).save(path := tmp_path / f"a.{suffix}", exif=exif)
    assert np.abs(read_image(path).astype(int) - photo).mean() < 5
    assert image_size(path) == (130, 96)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("P", "gif"), ("CMYK", "jpg"), ("RGBA", "png"), ("RGB", "webp")]
)
def test_colour_modes_look_as_in_a_viewer(tmp_path, photo, mode, suffix):
    image = Image.fromarray(photo)
    (image.quantize() if mode == "P" else image.convert(mode)).save(
        path := tmp_path / f"a.{suffix}"
    )
    assert np.abs(read_image(path).astype(int) - photo).mean() < 5


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, photo, suffix):
    Image.fromarray(photo[:, :, 1].astype(np.uint16) * 257).save(path := tmp_path / f"a.{suffix}")
    assert np.array_equal(read_image(path), photo[:, :, [1, 1, 1]])


def test_a_large_image_is_copied_in_bands_unchanged(tmp_path, photo, monkeypatch):
    monkeypatch.setattr(images, "_BAND_PIXELS", 1000)
    Image.fromarray(photo).save(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png"), photo)


@pytest.mark.parametrize("side", [14500, 40000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    with pytest.raises(DetectError, match="limit of 200 megapixels"):
        read_image(tmp_path / "a.png")


def test_arrays_of_other_kinds_become_the_plain_one(photo):
    rgba = np.dstack([photo, np.full(photo.shape[:2], 255, np.uint8)])
    for other in (rgba, photo / 255, photo.astype(np.uint16) * 257, np.asfortranarray(photo)):
        assert np.array_equal(to_pixels(other), photo)


@pytest.mark.parametrize(
    "bad", [np.zeros(5), np.zeros((3, 9, 9)), np.full((9, 9), 200.0), np.full((9, 9), np.nan), None]
)
def test_what_is_no_image_gets_a_message(bad):
    with pytest.raises(DetectError):
        to_pixels(bad)


def test_walking_skips_litter_and_survives_a_link_to_a_parent(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("._a.jpg", ".DS_Store", "Thumbs.db", "b [1] é.JPG", "sub/c.png"):
        (tmp_path / name).touch()
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert [path.name for path in walk(tmp_path)] == ["b [1] é.JPG", "c.png"]

import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

from detector import DetectError
from detector.media import images
from detector.media.folders import walk
from detector.media.images import image_size, read_image, to_pixels


@pytest.fixture
def photo(astronaut):
    return astronaut[:96, 150:280]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied(tmp_path, photo, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(photo).save(path := tmp_path / f"a.{suffix}", exif=exif)
    shown = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    assert np.array_equal(read_image(path), shown) and image_size(path) == shown.shape[1::-1]
    assert np.array_equal(to_pixels(Image.open(path)), shown)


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


def assert_alike(a, b, within=3):
    """The same picture, whatever its contrast."""
    a, b = ((x - x.mean()) / x.std() * 60 for x in (a.astype(float), b.astype(float)))
    assert np.abs(a - b).mean() < within


DEEP = {
    "8 bits in 16": lambda p: p.astype(np.uint16),
    "10 bits": lambda p: p.astype(np.uint16) * 4,
    "12 bits": lambda p: p.astype(np.uint16) * 16,
    "14 bits": lambda p: p.astype(np.uint16) * 64,
    "thermal": lambda p: p.astype(np.uint16) + 7500,
    "signed": lambda p: p.astype(np.int16) * 8 - 1000,
    "32 bits": lambda p: p.astype(np.int32) * 70000,
    "floats to 1": lambda p: p.astype(np.float32) / 255,
    "floats to 255": lambda p: p.astype(np.float32),
    "degrees": lambda p: p / 25.5 + 293,
}


@pytest.mark.parametrize("colour", [False, True], ids=["grey", "colour"])
@pytest.mark.parametrize("kind", DEEP)
def test_deep_files_show_their_picture(tmp_path, photo, kind, colour):
    shown = photo if colour else photo[:, :, [1, 1, 1]]
    samples = DEEP[kind](photo if colour else photo[:, :, 1])
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb" if colour else None)
    if samples.dtype == np.uint16:
        samples[0, 0] = 65535  # a hot pixel
        for name in ("a.png", "a.pnm"):
            cv2.imwrite(str(tmp_path / name), samples[:, :, ::-1] if colour else samples)
    for path in tmp_path.iterdir():
        assert_alike(read_image(path), shown)
        assert read_image(path).std() > 40 and image_size(path) == (130, 96)


def nuclei(rng, count):
    spots = np.zeros((320, 320), np.float32)
    for x, y in rng.integers(80, 300, (count, 2)).tolist():
        cv2.circle(spots, (x, y), 12, 750, -1)
    return 7400 + cv2.GaussianBlur(spots, (0, 0), 2) + rng.normal(0, 16, spots.shape)


@pytest.mark.parametrize("level", [65535, 30000, 0])
@pytest.mark.parametrize(("radius", "soft"), [(8, False), (25, False), (8, True)])
def test_a_speck_does_not_change_the_rest_of_a_deep_picture(rng, level, radius, soft):
    clean, speck = nuclei(rng, 6), cv2.circle(np.zeros((320, 320)), (30, 30), radius, 1, -1)
    speck = cv2.GaussianBlur(speck, (0, 0), 3) if soft else speck
    spoilt = clean + speck * (level - clean)
    a, b = (to_pixels(each.astype(np.uint16))[70:, 70:].astype(int) for each in (clean, spoilt))
    assert a.max() > 200 and np.abs(a - b).max() <= 4


def test_a_speck_that_is_off_the_scale_is_no_brighter_than_the_picture(rng):
    deep = (nuclei(rng, 6) - 7000).astype(np.uint16)
    clean, deep[:14, :14] = to_pixels(deep), 60000
    assert np.abs(to_pixels(deep)[:14, :14].astype(int) - clean.max()).max() <= 3


def test_one_bright_object_on_noise_is_no_speck(rng):
    assert np.median(to_pixels(nuclei(rng, 1).astype(np.uint16))) < 25


def test_bytes_in_a_wider_or_big_endian_type_are_the_same_picture(photo):
    for dtype in ("<u2", ">u2", "<i4", ">i8"):
        assert np.array_equal(to_pixels(photo.astype(dtype)), photo)
    assert np.array_equal(to_pixels((photo / 255).astype(">f4")), photo)
    assert np.array_equal(to_pixels((photo.astype(int) * 257).astype(">u2")), photo)
    grey = photo[:, :, 1]
    assert np.array_equal(to_pixels(Image.fromarray(grey.astype(np.int32)))[:, :, 0], grey)


def test_transparent_pixels_are_shown_over_white(tmp_path, photo, rng):
    rgba = np.dstack([photo, rng.choice([0, 90, 255], photo.shape[:2]).astype(np.uint8)])
    for mode in ("RGBA", "LA"):
        (image := Image.fromarray(rgba).convert(mode)).save(tmp_path / "a.png")
        shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        for same in (tmp_path / "a.png", image, np.asarray(image)):
            assert np.abs(to_pixels(same).astype(int) - np.asarray(shown)[:, :, :3]).max() <= 1
    assert np.array_equal(to_pixels(np.dstack([photo, 0 * photo[:, :, 0]])), photo)


def test_heic_is_read_upright(tmp_path, photo):
    exif = Image.Exif()
    exif[0x0112] = 6
    heif = pillow_heif.from_pillow(Image.fromarray(np.rot90(photo)))
    heif.save(tmp_path / "a.HEIC", exif=exif.tobytes(), quality=90)
    assert np.abs(read_image(tmp_path / "a.HEIC").astype(int) - photo).mean() < 5
    assert image_size(tmp_path / "a.HEIC") == (130, 96)


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str
)
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_picture(tmp_path, photo, options):
    Image.fromarray(photo).save(path := tmp_path / "a.jpg", **options)
    whole, pixels = path.read_bytes(), read_image(path)
    for missing in (1, 2):
        path.write_bytes(whole[:-missing])
        assert np.array_equal(read_image(path), pixels)
    for length in (len(whole) // 2, len(whole) - 40, whole.find(b"\xff\xd3") % len(whole) - 9):
        path.write_bytes(whole[:length])
        with pytest.raises(DetectError, match="unreadable"):
            read_image(path)
    with pytest.raises(DetectError, match="unreadable"):
        to_pixels(Image.open(path))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_photo_over_pillows_own_limit_is_read(tmp_path, photo, monkeypatch, mode):
    Image.fromarray(photo).convert(mode).save(tmp_path / "a.jpg", progressive=mode == "L")
    usual = read_image(tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert np.array_equal(read_image(tmp_path / "a.jpg"), usual)


@pytest.mark.parametrize(
    "suffix", ["jpg", "png", "gif", "tif", "webp", "bmp", "ppm", "avif", "jp2"]
)
@pytest.mark.filterwarnings("ignore")
def test_damage_gives_a_picture_or_a_message(tmp_path, photo, rng, suffix):
    Image.fromarray(photo[:32, :32]).save(path := tmp_path / f"a.{suffix}")
    whole, refused = np.frombuffer(path.read_bytes(), np.uint8), 0
    assert read_image(path).shape == (32, 32, 3)
    for _ in range(40):
        damaged = whole[: rng.integers(len(whole) // 2, 2 * len(whole))].copy()
        damaged[rng.integers(min(200, len(damaged)), size=2)] = rng.integers(256, size=2)
        path.write_bytes(damaged)
        try:
            assert read_image(path).dtype == np.uint8
        except DetectError:
            refused += 1
    assert refused

"""Converting arrays of any bit depth, with or without alpha, to the bytes that a viewer shows."""

import numpy as np

from detector.core.arrays import Array, Pixels

BACKDROP = 255  # the grey level that shows through transparent pixels
_DEPTHS = (8, 10, 12, 14, 16)
_OUTLIERS = 0.1  # percent at each end: hot and dead pixels do not set the range
_LEAST_SPAN = 0.125  # of the depth: a narrower range, as a thermal camera's, is stretched
_SAMPLED_SIDE = 512
# Specks are a few small patches that lie far outside the range of a picture around them.
_MOST_SPECKS, _SPECK_AREA, _SPECK_RANGE = 8, 0.03, 3
_NOISE_RANGE = 12  # times the usual step between neighbours: noise alone spans about 6


def to_bytes(array: Array) -> Pixels:
    """Scale samples to 8 bits by the range in use: a 12-bit camera writes 16-bit files."""
    if array.dtype == np.uint8 or not array.size:
        return array.astype(np.uint8, copy=False)
    from skimage.exposure import rescale_intensity

    black, white, most = _range_of(array)
    result = np.empty(array.shape, np.uint8)
    for top in range(0, len(array), 256):  # in bands, which bounds the floats in memory
        band = np.nan_to_num(array[top : top + 256].astype(np.float32), nan=black)
        band = band.clip(max=most)
        result[top : top + 256] = np.rint(rescale_intensity(band, (black, white), (0, 255)))
    return result


def _range_of(array: Array) -> tuple[float, float, float]:
    """Return the values that show as black and as white, and the value at which to clip.

    A speck that is off the scale is shown no brighter than the picture around it.
    """
    if array.dtype == bool:
        return 0, 1, 1
    sample = array[:: len(array) // _SAMPLED_SIDE + 1, :: array.shape[1] // _SAMPLED_SIDE + 1]
    sample = sample.astype(np.float64)
    if not (values := sample[np.isfinite(sample)]).size:
        return 0, 1, 1
    low, high = _, with_specks = _spread(values)
    if low == high:
        low, high = float(values.min()), float(values.max())
    elif values.size == sample.size:
        low, high = _without_specks(sample, low, high)
    whites = [1.0] * (array.dtype.kind == "f") + [2.0**bits - 1 for bits in _DEPTHS]
    overshoot = 1.1 if array.dtype.kind == "f" else 1  # as resampling leaves
    white = next((white for white in whites if high <= white * overshoot), high)
    plain = white == 255 and array.dtype.kind != "f"  # bytes in a wider type
    if low < -0.1 * white or (0 < high - low < _LEAST_SPAN * white and not plain):
        return low, max(high, low + 1e-6), max(high, low + 1e-6)
    return 0, white, high if with_specks > white * overshoot else white


def _spread(values: Array) -> tuple[float, float]:
    low, high = np.percentile(values, [_OUTLIERS, 100 - _OUTLIERS]).tolist()
    return low, high


def _without_specks(sample: Array, low: float, high: float) -> tuple[float, float]:
    """Return the range of the picture around bright or dark specks, such as dust or a glint.

    Patches on a background of mere noise do not count as specks, because they are the picture.
    """
    import cv2

    middle = (low + high) / 2
    bright = (sample > middle).any(axis=2)
    specks = np.array(bright if bright.mean() < 0.5 else (sample < middle).any(axis=2), np.uint8)
    if specks.mean() > _SPECK_AREA:
        return low, high
    areas = cv2.connectedComponentsWithStats(specks)[2][1:, cv2.CC_STAT_AREA]
    halo = 2 * round(areas.max(initial=0) ** 0.5) + 3
    rest = sample[cv2.dilate(specks, np.ones((halo, halo))) == 0]
    if np.count_nonzero(areas > 2) > _MOST_SPECKS or not rest.size:
        return low, high
    darkest, brightest = _spread(rest)
    noise = np.abs(np.diff(rest, axis=0)).mean() if len(rest) > 1 else 0
    is_picture = _NOISE_RANGE * noise < brightest - darkest < (high - low) / _SPECK_RANGE
    return (darkest, brightest) if is_picture else (low, high)


def opacity(alpha: Array) -> Pixels:
    """Convert an alpha channel of any depth to bytes."""
    if alpha.dtype == np.uint8:
        return alpha
    full = next((full for full in (1, 255) if alpha.max(initial=0) <= full), 65535)
    return np.asarray(np.rint(np.nan_to_num(alpha).clip(0, full) * (255 / full)), np.uint8)


def flattened(rgba: Pixels) -> Pixels:
    """Composite RGBA pixels over the backdrop."""
    import cv2

    rgb, alpha = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), np.ascontiguousarray(rgba[:, :, 3])
    ink = cv2.multiply(BACKDROP - rgb, cv2.cvtColor(alpha, cv2.COLOR_GRAY2RGB), scale=1 / 255)
    return np.asarray(BACKDROP - ink, np.uint8)

"""MobileNetV4-Conv-Small (Qin et al., 2024), with the ImageNet weights of the timm project."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.core.arrays import Array
from detector.core.errors import DetectError
from detector.core.files import NO_ROOM, digest_of
from detector.core.progress import log
from detector.models.network.backbone import Backbone, Conv

REPOSITORY = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
REVISION = "331fb803779522b685cf942e15f914fb6741c1eb"
FILE = "model.safetensors"
SHA256 = "7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4"
FOLDER_VARIABLE = "DETECT_WEIGHTS"
RETRY_PAUSES = (1, 2, 4, 8, 16)  # The seconds between attempts, while the hub says that it is busy.

_BUSY = (408, 429, 500, 502, 503, 504)  # HTTP statuses
_MEAN, _SPREAD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_EPSILON = 1e-5
# The number of blocks in each stage. Every stage but the last starts by halving the size.
_BLOCKS = (2, 2, 6, 6, 1)
# The parts of a block in order, and whether each ends in a ReLU.
_PARTS = {"dw_start": False, "pw_exp": True, "dw_mid": True, "pw_proj": False}


class NoWeightsError(DetectError):
    """The pretrained weights could not be downloaded."""


def mobilenet(folder: str | os.PathLike[str] | None = None) -> Backbone:
    """Return MobileNetV4, with maps of 64, 96, 128 and 960 channels at strides 8, 16, 32 and 32.

    The weights are in `folder`, or else are downloaded once into huggingface-hub's cache.
    """
    from safetensors.numpy import load_file

    weights = load_file(weights_file(folder))
    stem = _folded(weights, "conv_stem", "bn1", 2, True)
    spread = np.array(_SPREAD, np.float32).reshape(3, 1, 1)
    layers, ends = [replace(stem, weights=stem.weights / spread)], []
    for stage, blocks in enumerate(_BLOCKS):
        for block in range(blocks):
            halves = block == 0 and stage < len(_BLOCKS) - 1
            layers += _block(weights, f"blocks.{stage}.{block}", 1 + halves)
        ends.append(len(layers))
    return Backbone(tuple(layers), tuple(ends[1:]), _MEAN, "MobileNetV4")


def weights_file(folder: str | os.PathLike[str] | None = None) -> Path:
    """Return the path of the weights, after checking their digest."""
    if folder := folder or os.environ.get(FOLDER_VARIABLE):
        path = Path(folder) / FILE if os.path.isdir(folder) else Path(folder)
        if not os.path.isfile(path):
            raise DetectError(f"There is no {path}. Download it from {_address()}")
    else:
        path = _cached_or_downloaded()
    if digest_of(path) != SHA256:
        raise DetectError(
            f"{os.path.realpath(path)} is not the weights of {REPOSITORY}, or is damaged: its "
            f"SHA-256 digest differs. Delete it, and download it again from {_address()}"
        )
    return path


def _cached_or_downloaded() -> Path:
    from huggingface_hub import try_to_load_from_cache

    with suppress(OSError):  # the download names what is wrong with the cache
        if isinstance(cached := try_to_load_from_cache(REPOSITORY, FILE, revision=REVISION), str):
            return Path(cached)
    log.info("Downloading the network's weights (15 MB) from huggingface.co, this once.")
    pauses = iter(RETRY_PAUSES)
    while True:
        try:
            return _download()
        except Exception as error:  # each of its HTTP libraries has errors of its own
            cause = _first_cause(error)
            if _status_of(cause) not in _BUSY or (pause := next(pauses, None)) is None:
                raise NoWeightsError(
                    f"Cannot download the network's weights: {_explained(cause)}. "
                    f"Or fetch {_address()} elsewhere, and give its folder as --weights."
                ) from error
            time.sleep(pause)


def _download() -> Path:
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url

    # This fails at once with no connection, where a download would try again for a long time.
    address = hf_hub_url(REPOSITORY, FILE, revision=REVISION)
    get_hf_file_metadata(address, token=False, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    return Path(hf_hub_download(REPOSITORY, FILE, revision=REVISION, token=False))


def _first_cause(error: BaseException) -> BaseException:
    """Return the underlying error. The hub's client wraps most in one that blames the network."""
    while error.__cause__ and not _status_of(error):
        error = error.__cause__
    return error


def _status_of(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _explained(cause: BaseException) -> str:
    """Say why the download failed and what to do. URLs are cut, as they may hold passwords."""
    if status := _status_of(cause):
        return f"the hub answers with HTTP status {status}" + ". Try later" * (status in _BUSY)
    if isinstance(cause, OSError) and (cause.filename or cause.errno in NO_ROOM):
        return (
            f"the cache {cause.filename or ''} cannot be written ({cause.strerror}). "
            "Set HF_HUB_CACHE to a folder that can"
        )
    said = re.sub(r"\w+://[^\s'\"]+", lambda url: url[0].partition("://")[0] + "://...", str(cause))
    said = " ".join(said.split()).rstrip(".") or type(cause).__name__
    if "socks" in said.lower():
        return f"the SOCKS proxy cannot be used ({said}). It needs `pip install socksio pysocks`"
    return f"{said}. Check the connection, and any proxy"


def _address() -> str:
    return f"https://huggingface.co/{REPOSITORY}/resolve/{REVISION}/{FILE}"


def _block(weights: Mapping[str, Array], name: str, stride: int) -> Iterator[Conv]:
    """Yield the layers of one block: a plain convolution, or an inverted bottleneck."""
    if f"{name}.conv.weight" in weights:
        yield _folded(weights, f"{name}.conv", f"{name}.bn1", stride, True)
        return
    parts = [part for part in _PARTS if f"{name}.{part}.conv.weight" in weights]
    for part in parts:
        prefix, own_stride = f"{name}.{part}", stride if part == "dw_mid" else 1
        layer = _folded(weights, f"{prefix}.conv", f"{prefix}.bn", own_stride, _PARTS[part])
        yield replace(layer, skip=len(parts)) if part == parts[-1] and stride == 1 else layer


def _folded(weights: Mapping[str, Array], conv: str, norm: str, stride: int, relu: bool) -> Conv:
    """Return a convolution with the batch norm that follows it folded into its weights."""
    gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + _EPSILON)
    bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
    return Conv(weights[f"{conv}.weight"] * gain[:, None, None, None], bias, stride, relu)

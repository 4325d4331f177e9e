"""MobileNetV4-Conv-Small (Qin et al., 2024), with the ImageNet weights of the timm project."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.core.arrays import Array
from detector.core.errors import DetectError
from detector.core.progress import log
from detector.network.layers import Conv, Network

REPOSITORY = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
REVISION = "331fb803779522b685cf942e15f914fb6741c1eb"
FILE = "model.safetensors"
FOLDER_VARIABLE = "DETECT_WEIGHTS"

_MEAN, _SPREAD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_EPSILON = 1e-5
_BLOCKS = (2, 2, 6, 6, 1)  # in each stage. All but the last stage start by halving the size
_PARTS = {"dw_start": False, "pw_exp": True, "dw_mid": True, "pw_proj": False}  # and their ReLUs


class NoWeightsError(DetectError):
    """They could not be downloaded."""


def mobilenet(folder: str | os.PathLike[str] | None = None) -> Network:
    """With maps of 64, 96, 128 and 960 channels, at strides of 8, 16, 32 and 32.

    The weights are in `folder`, or else are downloaded once into huggingface-hub's cache.
    """
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path = weights_file(folder)
    try:
        weights = load_file(path)
        layers, ends = [_folded(weights, "conv_stem", "bn1", 2, True)], []
        layers[0] = replace(
            layers[0], weights=layers[0].weights / np.array(_SPREAD, np.float32).reshape(3, 1, 1)
        )
        for stage, blocks in enumerate(_BLOCKS):
            for block in range(blocks):
                halves = block == 0 and stage < len(_BLOCKS) - 1
                layers += _block(weights, f"blocks.{stage}.{block}", 1 + halves)
            ends.append(len(layers))
        return Network(tuple(layers), tuple(ends[1:]), _MEAN, "MobileNetV4")
    except (SafetensorError, LookupError, TypeError, ValueError) as error:
        raise DetectError(f"{path} is not the weights of {REPOSITORY} ({error}).") from error


def weights_file(folder: str | os.PathLike[str] | None = None) -> Path:
    if folder := folder or os.environ.get(FOLDER_VARIABLE):
        path = Path(folder) / FILE if os.path.isdir(folder) else Path(folder)
        if not os.path.isfile(path):
            raise DetectError(f"There is no {path}. Download it from {_address()}")
        return path
    from huggingface_hub import (
        constants,
        get_hf_file_metadata,
        hf_hub_download,
        hf_hub_url,
        try_to_load_from_cache,
    )

    if isinstance(cached := try_to_load_from_cache(REPOSITORY, FILE, revision=REVISION), str):
        return Path(cached)
    log.info("Downloading the network's weights (15 MB) from huggingface.co, this once.")
    try:
        # This fails at once with no connection, where a download would try again for a long time.
        address = hf_hub_url(REPOSITORY, FILE, revision=REVISION)
        get_hf_file_metadata(address, token=False, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hf_hub_download(REPOSITORY, FILE, revision=REVISION, token=False))
    except Exception as error:  # each of its HTTP libraries has errors of its own
        raise NoWeightsError(
            f"Cannot download the network's weights ({type(error).__name__}): connect once, or "
            f"fetch {_address()} elsewhere and give its folder as --weights."
        ) from error


def _address() -> str:
    return f"https://huggingface.co/{REPOSITORY}/resolve/{REVISION}/{FILE}"


def _block(weights: Mapping[str, Array], name: str, stride: int) -> Iterator[Conv]:
    if f"{name}.conv.weight" in weights:
        yield _folded(weights, f"{name}.conv", f"{name}.bn1", stride, True)
        return
    parts = [part for part in _PARTS if f"{name}.{part}.conv.weight" in weights]
    for part in parts:
        own_stride = stride if part == "dw_mid" else 1
        layer = _folded(
            weights, f"{name}.{part}.conv", f"{name}.{part}.bn", own_stride, _PARTS[part]
        )
        yield replace(layer, skip=len(parts)) if part == parts[-1] and stride == 1 else layer


def _folded(weights: Mapping[str, Array], conv: str, norm: str, stride: int, relu: bool) -> Conv:
    gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + _EPSILON)
    bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
    return Conv(weights[f"{conv}.weight"] * gain[:, None, None, None], bias, stride, relu)

import hashlib
import os
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest
import skimage.data
from safetensors.numpy import load_file

from detector import DetectError
from detector.models.network.backbone import Backbone, Conv
from detector.models.network.graph import Graph
from detector.models.network.pretrained import FILE, REVISION, mobilenet
from tests.helpers import DETECT, assert_fails


def maps_of(network, image):
    graph = Graph()
    return [each[0] for each in graph.compile(graph.maps(network))(image[None])]


def slow_conv(x, layer):
    outputs, inputs, side, _ = layer.weights.shape
    reach = side // 2 * layer.dilation
    padded, total = np.pad(x, ((0, 0), (reach, reach), (reach, reach))), 0
    for row, col in np.ndindex(side, side):
        shifted = padded[:, row * layer.dilation :, col * layer.dilation :]
        shifted, weights = shifted[:, : x.shape[1], : x.shape[2]], layer.weights[:, :, row, col]
        total += shifted * weights[:, None] if inputs == 1 else np.tensordot(weights, shifted, 1)
    return (total + layer.bias.reshape(outputs, 1, 1))[:, :: layer.stride, :: layer.stride]


def test_a_graph_equals_slow_convolutions(rng):
    def layer(*shape, **more):
        return Conv(
            rng.normal(0, 0.3, shape).astype("f"), rng.normal(size=shape[0]).astype("f"), **more
        )

    layers = (
        layer(8, 3, 3, 3, stride=2),
        layer(8, 1, 5, 5, dilation=2),
        layer(8, 8, 1, 1, relu=False, skip=2),
    )
    image = rng.integers(0, 256, (21, 30, 3), np.uint8)
    first = np.maximum(slow_conv((image - (1.0, 2, 3)).transpose(2, 0, 1), layers[0]), 0)
    last = slow_conv(np.maximum(slow_conv(first, layers[1]), 0), layers[2]) + first
    found = maps_of(Backbone(layers, (1, 3), (1.0, 2.0, 3.0)), image)
    np.testing.assert_allclose(found, [first, last], rtol=1e-4, atol=1e-2)


def test_layers_that_do_not_fit_are_refused(toy_network):
    with pytest.raises(ValueError, match="channels"):
        replace(toy_network, layers=toy_network.layers[::-1])


@pytest.mark.parametrize(("name", "classes"), [("chelsea", (281, 282, 285)), ("coffee", (967,))])
def test_the_pretrained_network_knows_its_imagenet_classes(weights, name, classes):
    head, photo = load_file(weights), cv2.resize(getattr(skimage.data, name)(), (224, 224))
    x = head["conv_head.weight"][:, :, 0, 0] @ maps_of(mobilenet(weights), photo)[-1].mean(
        axis=(1, 2)
    )
    x = (x - head["norm_head.running_mean"]) / np.sqrt(head["norm_head.running_var"] + 1e-5)
    x = np.maximum(x * head["norm_head.weight"] + head["norm_head.bias"], 0)
    assert (head["classifier.weight"] @ x + head["classifier.bias"]).argmax() in classes


def test_a_folder_without_the_weights_gets_a_message(example, tmp_path, detect):
    words = "train", example, "--config", "best", "-o", tmp_path / "m.npz", "--weights", tmp_path
    assert_fails(detect(*words), FILE, "https://huggingface.co/")
    (tmp_path / FILE).write_text("<html>Sign in</html>")
    assert_fails(detect(*words), "is not the weights")


def test_with_no_connection_one_line_says_what_to_do_and_classify_goes_on(example, tmp_path):
    def run(*words):
        words = [*DETECT, *words, "-o", tmp_path / "m.npz"]
        return subprocess.run(words, env=variables, capture_output=True, text=True, timeout=200)

    with socket.socket() as deaf:  # bound and not listening, so it refuses
        deaf.bind(("127.0.0.1", 0))
        variables = {
            k: v
            for k, v in os.environ.items()
            if not k.upper().endswith(("_PROXY", "_WEIGHTS", "_TIMEOUT"))
        }
        variables |= {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        variables |= {"HF_HUB_CACHE": str(tmp_path / "hub")}
        failed = run("train", example, "--config", "best")
        sorted_ = run("classify", "train", example / "kinds")
    *before, last = failed.stderr.splitlines()
    assert (
        failed.returncode == 1 and last.startswith("Error: Cannot download") and "--weights" in last
    )
    assert before[-1].startswith("Downloading")
    assert sorted_.returncode == 0 and "without the `network` features" in sorted_.stderr


def test_weights_that_are_half_zeros_are_refused(weights, tmp_path):
    whole = weights.read_bytes()
    (tmp_path / FILE).write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    with pytest.raises(DetectError, match="digest differs"):
        mobilenet(tmp_path)


@pytest.fixture
def download(tmp_path):
    """Fetches the weights from a stand-in for the hub, which first answers with these statuses."""
    content, statuses = b"weights", []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(statuses.pop(0) if statuses else 200)
            self.send_header("X-Repo-Commit", REVISION)
            self.send_header("ETag", '"abc"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    program = (
        "from detector.models.network import pretrained as p\n"
        f"p.SHA256, p.RETRY_PAUSES = '{hashlib.sha256(content).hexdigest()}', (0, 0)\n"
        "try: print(p.weights_file().read_text())\n"
        "except p.NoWeightsError as error: print(error)"
    )

    def run(*first, **more):
        statuses[:] = first
        ours = {
            k: v
            for k, v in os.environ.items()
            if not k.upper().endswith(("_PROXY", "_WEIGHTS", "_TIMEOUT"))
        }
        ours |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        ours |= {"HF_HUB_CACHE": str(tmp_path / "hub")} | more
        words = [sys.executable, "-c", program]
        return subprocess.run(words, env=ours, capture_output=True, text=True, check=True).stdout

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever).start()
        yield run
        server.shutdown()


def test_a_busy_hub_is_asked_again_and_then_named(download):
    assert "HTTP status 429. Try later" in download(*[429] * 30)
    assert download(429, 503) == "weights\n"


def test_a_cache_that_cannot_be_written_and_a_socks_proxy_are_named(download, tmp_path):
    (tmp_path / "file").touch()
    assert "Set HF_HUB_CACHE" in download(HF_HUB_CACHE=str(tmp_path / "file" / "hub"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        said = download(ALL_PROXY=f"socks5://me:SECRET@127.0.0.1:{deaf.getsockname()[1]}")
    assert "proxy" in said and "SECRET" not in said

"""Who may use the page, and what it serves."""

import http.client
import json
import socket
from urllib.parse import urlsplit

import pytest

from scripts.browser import serving
from tests.helpers import assert_fails, image

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    image(folder / "photos" / "a.jpg", (4000, 60))
    with serving("label", folder / "photos") as process:
        address = urlsplit(process.address)

        def ask(path, method="GET", body=None, **headers):
            connection = http.client.HTTPConnection(address.hostname, address.port, timeout=60)
            headers["Content-Type"] = "application/json"
            connection.request(method, path.replace("/TOKEN/", address.path), body, headers)
            response = connection.getresponse()
            return response.status, response.read()

        assert address.hostname == "127.0.0.1"
        yield ask


@pytest.mark.parametrize(
    "path", ["/", "/folder", "/static/label.js", "/x/folder", "/%C3%A9/folder"]
)
def test_nothing_is_served_without_the_token(ask, path):
    assert ask(path)[0] == 403


@pytest.mark.parametrize(
    "headers",
    [{"Host": "other.test"}, {"Host": "localhost.other.test"}, {"Origin": "http://other.test"}],
)
def test_other_hosts_and_origins_are_refused(ask, headers):
    assert ask("/TOKEN/folder")[0] == 200
    assert ask("/TOKEN/folder", **headers)[0] == ask("/TOKEN/finish", "POST", **headers)[0] == 403


@pytest.mark.parametrize(
    "path", ["static/../server.py", "static/%2e%2e/server.py", "photos/1/picture"]
)
def test_no_other_file_is_served(ask, path):
    assert ask(f"/TOKEN/{path}")[0] == 404


@pytest.mark.parametrize(
    "body",
    ["{", "[]", "[" * 5000, '{"base": 1, "mine": 2}']
    + [
        json.dumps({"base": {"boxes": []}, "mine": {"boxes": [{"box": box, "label": "a"}]}})
        for box in ([5, 5, 1, 1], [0, 0, float("nan"), 1], "abcd")
    ],
    ids=lambda body: body[-30:],
)
def test_a_bad_request_gets_a_message(ask, body):
    status, answer = ask("/TOKEN/photos/0", "PUT", body)
    assert 400 <= status < 500 and json.loads(answer)["error"]


def test_a_large_photo_is_sent_shrunk_and_a_region_of_it_in_full(ask):
    from detector.media.images import to_pixels

    assert to_pixels(ask("/TOKEN/photos/0/picture")[1]).shape[1] == 2048
    assert to_pixels(ask("/TOKEN/photos/0/picture?region=10,0,510,50")[1]).shape == (50, 500, 3)


def test_a_port_in_use_is_named(tmp_path, detect):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_fails(detect("label", tmp_path, "--port", taken.getsockname()[1]), "cannot be used")

import pytest


@pytest.fixture
def page(page):
    """A script's error, or a request to another host, fails the test."""
    faults = []
    page.context.on("weberror", lambda error: faults.append(error.error))
    page.context.on(
        "request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url)
    )
    page.set_default_timeout(60_000)
    yield page
    assert not faults

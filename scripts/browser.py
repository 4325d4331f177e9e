"""Starts a command that serves the page, and drives that page in headless Chromium."""

import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager


def chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def tab(**options):
    from playwright.sync_api import sync_playwright

    quiet = "quic", "background-networking", "component-update", "sync"
    with sync_playwright() as playwright:
        words = [f"--disable-{each}" for each in quiet]
        browser = playwright.chromium.launch(executable_path=chromium(), args=words)
        yield browser.new_context(**options).new_page()
        browser.close()


@contextmanager
def serving(*words, port=0, **options):
    """Yield the process of `detect WORDS`. Its `address` is that of its page."""
    line = [sys.executable, "-m", "detector", *map(str, words), "--no-browser", f"--port={port}"]
    options.setdefault("preexec_fn", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            process.address = re.search(r"http://\S+", process.stdout.readline())[0]
            yield process
        finally:
            process.terminate()


def on_screen(page, size, *points):
    """Return where points of a picture are in the window, while the whole of it is shown."""
    room = page.locator("#view").bounding_box()
    scale = min((room["width"] - 24) / size[0], (room["height"] - 24) / size[1])
    left = room["x"] + (room["width"] - size[0] * scale) / 2
    top = room["y"] + (room["height"] - size[1] * scale) / 2
    return [(left + x * scale, top + y * scale) for x, y in points]


def drag(page, size, start, end):
    start, end = on_screen(page, size, start, end)
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def click(page, size, point):
    page.mouse.click(*on_screen(page, size, point)[0])

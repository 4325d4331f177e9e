"""Runs the bundled models on scikit-image's sample photo: `make demo`."""

import subprocess
import sys
from pathlib import Path

import skimage.data
from PIL import Image

folder = Path("out/demo")
folder.mkdir(parents=True, exist_ok=True)
Image.fromarray(skimage.data.astronaut()).save(folder / "astronaut.jpg", quality=95)
(folder / "found" / "astronaut.jpg").unlink(missing_ok=True)
command = ["run", folder / "astronaut.jpg", "-m", "person", "-m", "face", "--out", folder / "found"]
subprocess.run([sys.executable, "-m", "detector", *command], check=True)
print(f"The picture is at {folder / 'found' / 'astronaut.jpg'}")

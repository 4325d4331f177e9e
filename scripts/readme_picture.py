"""Draws the README's picture, on public-domain photos that scikit-image and Matplotlib carry."""

import numpy as np
import skimage.data
from matplotlib.cbook import get_sample_data
from PIL import Image

import detector

model = detector.load("face")
hopper = np.array(Image.open(get_sample_data("grace_hopper.jpg")))[:512]
photos = skimage.data.camera(), skimage.data.astronaut(), hopper
row = np.hstack([np.array(Image.fromarray(p).convert("RGB").resize((280, 280))) for p in photos])
Image.fromarray(detector.draw(row, model.detect(row))).save("docs/images/found.jpg", quality=88)

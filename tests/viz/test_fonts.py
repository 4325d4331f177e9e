"""Names in any script are legible, or else are told apart."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, features

from detector.viz import draw, fonts
from detector.viz.plots import plot_precision_recall

PAIRS = [("猫", "狗"), ("बिल्ली", "कुत्ता"), ("قطة", "كلب")]


@pytest.fixture(autouse=True)
def forgetful():
    for cached in (draw.tag, fonts._foreign_runs, fonts._say):
        cached.cache_clear()


@pytest.mark.parametrize("names", PAIRS)
def test_with_no_font_or_no_shaping_names_are_spelt_and_that_is_said(names, monkeypatch, caplog):
    monkeypatch.setattr(fonts, "_system_fonts", list)
    monkeypatch.setattr(draw, "_can_shape", bool)
    a, b = (draw.tag(f"{name} 0.90", 20, draw.WHITE) for name in names)
    assert not np.array_equal(a, b) and f"'{names[0]}' as U+{ord(names[0][0]):04X}" in caplog.text


@pytest.mark.parametrize("name", [name for name, _ in PAIRS])
def test_a_name_is_set_in_a_font_that_has_it_and_comes_before_its_score(name, caplog):
    if not (features.check("raqm") and (file := fonts._font_for(name))):
        pytest.skip(f"needs FriBiDi, and a font for {name}")
    font, strip = ImageFont.truetype(file, 40), draw.tag(f"{name} #3 0.90", 40, draw.WHITE)
    alone = Image.new("RGB", (int(font.getlength(name)), len(strip)), "white")
    ImageDraw.Draw(alone).text((3, 38), name, "black", font, anchor="ls")
    assert np.array_equal(strip[:, : alone.width], alone) and not caplog.text


@pytest.mark.filterwarnings("error:Glyph")
def test_a_plot_lacks_no_glyph(tmp_path):
    pictures = set()
    for names in zip(*PAIRS, strict=True):
        lines = [(name, np.arange(2), np.arange(2)) for name in names]
        plot_precision_recall(tmp_path / "a.png", "", lines)
        pictures.add((tmp_path / "a.png").read_bytes())
    assert len(pictures) == 2

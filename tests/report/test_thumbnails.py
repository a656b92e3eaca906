import base64
import io
import re

import numpy as np
from conftest import put
from PIL import Image

from blemish.core.polygons import traced
from blemish.core.results import Detection
from blemish.data.dataset import Sample, Shape
from blemish.report import thumbnails
from blemish.report.marks import marks_of
from blemish.report.names import format_figure
from blemish.report.thumbnails import Subject


def test_an_outline_takes_the_place_of_its_box_without_the_bridge_to_its_hole():
    mask = np.zeros((40, 40), bool)
    mask[5:35, 5:35], mask[15:25, 15:25] = True, False
    shape = Shape("stain", 0, 0, 40, 40).with_outline(traced(mask))
    sizes = {"outline": ((1, 1), (9, 1), (5, 8)), "length_px": 1234.5, "width_px": 3.21}
    found = [
        Detection("crack", 0.9, (0, 0, 40, 40), **sizes),
        Detection("crack", 0.9, (0, 0, 40, 40), **sizes, length_mm=12.34, width_mm=0.0321, allowance="near"),
    ]
    ring, pixels, millimetres = marks_of([shape], found, (40, 40))
    for line in ring.path.split("M")[1:]:
        corners = {float(number) for number in re.findall(r"[\d.]+", line)}
        assert corners <= {5, 35} or corners <= {15, 25}
    assert "15.0,15.0" in ring.path and ring.path.count("Z") == 2
    assert set(pixels.path.strip("MZ").split()) == {"1.0,1.0", "9.0,1.0", "5.0,8.0"}
    assert pixels.text == "crack 0.90, 1230 px long, 3.21 px wide"
    assert millimetres.text == "crack 0.90, 12.3 mm long, 0.0321 mm wide, near its limit"
    assert (format_figure(1.26, "width_error"), format_figure(0.126, "length_error")) == ("1.3 px", "12.6%")


def test_pictures_share_a_limit_and_those_beyond_it_keep_their_captions(tmp_path, monkeypatch):
    monkeypatch.setattr(thumbnails, "PAGE_BYTES", 100_000)
    noise = put(tmp_path / "noise.bmp", np.random.default_rng(0).integers(0, 256, (400, 600, 3), np.uint8))
    subject = Subject(Sample("noise.bmp", noise, (600, 400), "", shapes=(Shape("pit", 590, 5, 594, 9),)), "missed")
    few, many = (thumbnails.thumbnails([subject] * count, None) for count in (2, 30))
    for made in (few, many):
        assert 50_000 < sum(len(each.uri + each.close_up) for each in made) <= 100_000
    assert [bool(each.uri) for each in many] == [True] * 16 + [False] * 14 and many[-1].caption == "missed"
    assert Image.open(io.BytesIO(base64.b64decode(few[0].close_up.partition(",")[2]))).size == (88, 87)
    noise.unlink()
    assert [(each.uri, each.name) for each in thumbnails.thumbnails([subject], None)] == [("", "noise.bmp")]

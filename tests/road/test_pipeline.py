import json
import re

import cv2
import numpy as np
import pyogrio
import pytest
from conftest import csv_rows, put, run_cli, snapshot, surface
from PIL import ExifTags, Image
from roads import exact_model, frames_of, plain, road, survey, true_length, write_frames

from blemish import BlemishError
from blemish.road.measurement import measure_tracks, uncovered_share
from blemish.road.positions import PositionTable, chainage_along_track, interpolate_places
from blemish.road.registration import shift_between, texture, thumbnail
from blemish.road.standard import STANDARD_FILE, read_standard
from blemish.road.tracking import Track

STANDARD = read_standard(None)
WIDTH, HEIGHT, STEP = 256, 160, 112  # at 10 mm a pixel, frames 1.6 m long every 1.12 m
PIXELS, SHAPES = road(WIDTH, 5000, seed=1)


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return write_frames(tmp_path_factory.mktemp("road") / "frames", frames_of(PIXELS, HEIGHT, STEP))


def assert_true_to_the_road(found, tolerance=0.03):
    assert len(found.distresses) == len(SHAPES)
    assert sum(d.length_m for d in found.distresses) == pytest.approx(0.01 * true_length(SHAPES), rel=tolerance)


def test_the_index_and_its_grades():
    indices = [STANDARD.index(ratio) for ratio in (0, 0.1, 0.5, 1, 2, 5, 10, 500)]
    assert indices == pytest.approx([100, 94.19, 88.73, 85.00, 80.04, 70.89, 61.27, 0], abs=0.005)
    assert [STANDARD.grade(i) for i in (90, 89.99, 80, 70, 60, 59.99)] == [
        "excellent",
        "good",
        "good",
        "fair",
        "poor",
        "bad",
    ]


def test_class_names_of_the_paper_and_of_rdd_are_understood():
    names = ["D00", "Transverse crack", "alligator_cracking", "Repair", "D40", "D44", "Potholes", "split"]
    kinds = [
        STANDARD.kinds[k] for k in ("longitudinal", "transverse", "alligator", "repair", "pothole", "other", "pothole")
    ]
    assert STANDARD.kinds_of(names, {}) == [*kinds, None]
    assert STANDARD.kinds_of(names, {"Split": "transverse"})[-1].linear


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["up", "down", "left", "right"])
def test_each_crack_is_counted_once_whichever_way_the_camera_is_mounted(direction, tmp_path):
    found = survey(
        write_frames(tmp_path / "f", frames_of(PIXELS, HEIGHT, STEP, direction)), tmp_path / "out", spacing=1.12
    )
    assert_true_to_the_road(found)
    middles = sorted(0.005 * (shape.y0 + shape.y1) for shape in SHAPES)
    assert sorted(d.chainage_m for d in found.distresses) == pytest.approx(middles, abs=0.1)


def test_the_overlap_is_measured_where_no_positions_are_given(frames, tmp_path):
    found = survey(frames, tmp_path / "a")
    assert_true_to_the_road(found)
    assert found.sections[-1].end_m == pytest.approx(0.01 * (STEP * (found.frames - 1) + HEIGHT), rel=0.005)
    unscaled = survey(frames, tmp_path / "b", mm_per_pixel=None)
    assert len(unscaled.distresses) == len(SHAPES) and "--mm-per-pixel" in " ".join(unscaled.notes)
    assert (
        {row["length_m"] for row in csv_rows(tmp_path / "b/distress.csv")}
        == {row["pci"] for row in csv_rows(tmp_path / "b/sections.csv")}
        == {""}
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "direction"), [(STEP, "up"), (STEP, "down"), (HEIGHT, "up"), (HEIGHT, "down"), (40, "up")]
)
def test_a_road_with_no_texture_is_joined_by_its_positions(step, direction, tmp_path):
    smooth = np.where(PIXELS < 60, 35, 140).astype(np.uint8)
    found = survey(
        write_frames(tmp_path / "f", frames_of(smooth, HEIGHT, step, direction)), tmp_path / "out", spacing=step / 100
    )
    assert len(found.distresses) == pytest.approx(len(SHAPES), abs=1)
    assert sum(d.length_m for d in found.distresses) == pytest.approx(0.01 * true_length(SHAPES), rel=0.05)


@pytest.mark.parametrize("seed", range(6))
def test_a_shift_is_measured_or_not_claimed(seed):
    rng = np.random.default_rng(seed)
    wide = road(400, 900, seed)[0]
    x, y = int(rng.integers(0, 60)), int(rng.integers(10, 160))
    a, b, c = (
        texture(thumbnail(wide[top : top + 200, left : left + 300], (300, 200)), (300, 200))
        for left, top in ((30, 0), (x, y), (30, 600))
    )
    assert shift_between(a, b) == pytest.approx((x - 30, y), abs=1)
    assert shift_between(a, c) is None and shift_between(a, a) == (0, 0)


def test_sections_by_hand(tmp_path):
    folder = write_frames(tmp_path / "f", plain(8, (1, 10, 60, 110, 63), (5, 20, 20, 70, 60)))
    put(folder / "f2.jpg", b"torn")
    chainages = [0, 2, 4, 6, 20, 22, 24, 26]
    table = put(
        tmp_path / "p.csv", "frame,chainage\n" + "".join(f"f{n}.jpg,K1+{c:03}\n" for n, c in enumerate(chainages))
    )
    found = survey(folder, tmp_path / "out", positions=table, section=10)
    first, gap, last = csv_rows(tmp_path / "out/sections.csv")
    assert (first["start_m"], first["frames"], found.skipped.keys()) == ("1000.0", "3", {"f2.jpg"})
    assert float(first["surveyed_m2"]) == pytest.approx(3 * 1.28**2, abs=0.001)
    assert float(first["damage_ratio"]) == pytest.approx(100 * 1.0 * 0.2 / (3 * 1.28**2), rel=0.01)
    assert float(last["damage_ratio"]) == pytest.approx(100 * 0.5 * 0.4 / (4 * 1.28**2), rel=0.01)
    assert float(last["pci"]) == pytest.approx(100 - 15 * float(last["damage_ratio"]) ** 0.412, abs=0.01)
    assert (gap["frames"], gap["damage_ratio"], gap["pci"], gap["grade"]) == ("0", "", "", "not surveyed")
    assert np.round(found.gaps, 2).tolist()[1:3] == [[1003.28, 1006], [1007.28, 1020]]
    edited = put(
        tmp_path / "s.toml", STANDARD_FILE.read_text("utf-8").replace("crack_width = 0.2", "crack_width = 0.4")
    )
    again = survey(folder, tmp_path / "out", positions=table, section=10, standard=edited, resume=True)
    assert again.sections[0].damage_ratio == pytest.approx(2 * found.sections[0].damage_ratio, rel=0.001)


def test_falling_chainage_mirrors_rising_chainage(frames, tmp_path):
    up, down = (survey(frames, tmp_path / str(s), spacing=s * 1.12, start=500, section=10) for s in (1, -1))
    assert [s.damage_ratio for s in up.sections] == pytest.approx(
        [s.damage_ratio for s in down.sections[::-1]], abs=0.02
    )
    weighted = sum(s.damage_ratio * s.surveyed_m2 for s in up.sections) / 100
    assert weighted == pytest.approx(sum(d.area_m2 for d in up.distresses), rel=0.001)


def test_a_lane_mask_leaves_out_the_verge(tmp_path):
    folder = write_frames(tmp_path / "f", plain(2, (0, 5, 20, 8, 110), (1, 10, 60, 110, 63)))
    mask = np.zeros((32, 32), np.uint8)
    mask[:, 16:] = 255
    found = survey(folder, tmp_path / "out", spacing=2, mask=put(tmp_path / "lane.png", mask))
    assert [(d.label, round(d.length_m, 2)) for d in found.distresses] == [("transverse", 0.46)]
    assert found.sections[0].surveyed_m2 == pytest.approx(1.28**2, abs=0.001)


def test_overlapping_boxes_are_not_counted_twice():
    kinds = STANDARD.kinds_of(["alligator", "repair", "D00", "D10"], {})
    boxes = [
        (0, (0, 0, 100, 100)),
        (0, (50, 0, 140, 100)),
        (1, (0, 50, 100, 150)),
        (2, (20, 0, 22, 300)),
        (3, (0, 200, 90, 202)),
        (2, (21.5, 250, 25, 290)),
    ]
    found = {
        m.track.extent: m for m in measure_tracks([Track(index, 1, box, 0, box, 1) for index, box in boxes], kinds)
    }
    assert [found[box].area for _, box in boxes[:3]] == pytest.approx([10000, 4000, 5000])
    assert [found[box].length for _, box in boxes[3:5]] == pytest.approx([200, 90], abs=0.1) and len(found) == 5


@pytest.mark.parametrize("seed", range(10))
def test_uncovered_share_equals_painting(seed):
    corners = np.sort(np.random.default_rng(seed).integers(0, 60, (5, 2, 2)), 1).reshape(5, 4)
    canvas = np.ones((60, 60))
    for x0, y0, x1, y1 in corners:
        canvas[y0:y1, x0:x1] = 0
    assert uncovered_share((10, 5, 50, 55), list(map(tuple, corners))) == pytest.approx(canvas[5:55, 10:50].mean())


@pytest.mark.parametrize(
    "content",
    [
        b"frame,chainage,latitude,longitude\n001.jpg,1250,48.5,11.25\n002.jpg,1251.5,48.6,11.5\n",
        b"Survey 12\r\n\r\nFrame;Chainage (m);Lat;Lon\r\n1;1250;48,5;11,25\r\n;;;\r\n2;1251,5;48,6;11,5\r\n",
        "文件名\t桩号\t纬度\t经度\n001.JPG\tK1+250\t48.5\t11.25\n002.JPG\tk1+251,5\t48.6\t11.5\n".encode("utf-16"),
        b'\xef\xbb\xbfLONGITUDE,LATITUDE,CHAINAGE,FRAME\n11.5,48.6,"1,251.5",D:\\run\\002.jpg\n11.25,48.5,"1,250",D:\\run\\001.jpg\n',
        b"frame;chainage_km;lat;lng\n001;1,25;48,5;11,25\n002;1,2515;48,6;11,5\n",
        b"frame;chainage;lat;lng\n001;1.250,0;48,5;11,25\n002;1.251,5;48,6;11,5\n",
    ],
)
def test_positions_as_spreadsheets_save_them(content, tmp_path):
    positions = PositionTable(put(tmp_path / "p.csv", content)).positions(["001.jpg", "002.jpg"])
    assert np.column_stack((positions.chainage, positions.places)) == pytest.approx(
        np.array([[1250, 11.25, 48.5], [1251.5, 11.5, 48.6]])
    )


@pytest.mark.parametrize(
    ("text", "metres"),
    [
        ("frame;chainage\n1;950\n2;1,250\n", [950, 1250]),
        ("frame;chainage\n1;950 m\n2;1,250 m\n", [950, 1250]),
        ("frame;chainage\n1;950,5\n2;1 250,5\n", [950.5, 1250.5]),
        ("frame;chainage;lat;lon\n1;1,250;48,500°;11,250°\n2;2,500;48,501°;11,250°\n", [1.25, 2.5]),
        ("frame;chainage_km\n1;1,250\n2;1,252\n", [1250, 1252]),
    ],
)
def test_other_cells_decide_what_the_comma_in_a_chainage_means(text, metres, tmp_path):
    table = PositionTable(put(tmp_path / "p.csv", text.encode()))
    assert table.positions(["1", "2"]).chainage == pytest.approx(metres)


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        ("a,b\n1,2\n", {}, "header"),
        ("frame,chainage\nf0,here\n", {}, "not a number"),
        ("frame,chainage\nf0,nan\n", {}, "not a number"),
        ("frame;chainage\nf0;1,250\nf1;1,252\n", {}, "thousands or decimals"),
        ("frame,chainage\nf0,1\nf0,2\n", {}, "two different rows"),
        ("frame,chainage\nother,1\n", {}, "names no frame"),
        ("frame,chainage\nf0,0\nf1,90\nf2,40\nf3,100\n", {}, "turns back at frame f2"),
        ("frame,lat,lon\nf0,116,39\n", {}, "not on Earth"),
        (None, {"mm_per_pixel": 0}, "above 0"),
        (None, {"mm_per_pixel": float("nan")}, "above 0"),
        (None, {"classes": "pothole=hole"}, "no kind"),
        (None, {"direction": "north"}, "direction"),
        (None, {"mask": "none.png"}, "mask"),
    ],
)
def test_bad_settings_are_refused_before_any_work(text, settings, cause, frames, tmp_path):
    with pytest.raises(BlemishError, match=cause):
        survey(frames, tmp_path / "out", positions=text and put(tmp_path / "p.csv", text), **settings)
    assert not (tmp_path / "out").exists()


def test_a_jittering_and_repeating_receiver_gives_the_true_distance():
    rng = np.random.default_rng(0)
    north = (np.arange(1001) // 5 * 5 + rng.normal(0, 1, 201).repeat(5)[:1001]) / 111_195
    places = np.column_stack((179.999995 + rng.normal(0, 1e-5, 201).repeat(5)[:1001], north))
    places[:, 0] = (places[:, 0] + 180) % 360 - 180
    chainage = chainage_along_track(interpolate_places(places)).chainage
    assert chainage[-1] == pytest.approx(1000, rel=0.01) and np.abs(chainage - np.arange(1001)).max() < 12


@pytest.mark.slow
def test_exif_positions_reach_the_map_and_names_stay_text(tmp_path):
    def exif(number):
        tags = Image.Exif()
        tags[ExifTags.IFD.GPSInfo] = {
            1: "S",
            2: (33.0, 52.0, 30 - number * 1.12 * 3600 / 111_195),
            3: "W",
            4: (70.0, 30.0, 0.0),
        }
        return tags

    folder = write_frames(tmp_path / "f", frames_of(PIXELS, HEIGHT, STEP), exif)
    for path in list(folder.iterdir()):
        path.rename(path.with_name(f"=路<i>{path.name}"))
    found = survey(folder, tmp_path / "out", section=20)
    assert_true_to_the_road(found)
    for name, kind, count in (("distress", "Point", len(SHAPES)), ("sections", "LineString", 3)):
        layer = pyogrio.read_info(tmp_path / "out" / f"{name}.geojson", force_total_bounds=True)
        assert (layer["geometry_type"], layer["features"]) == (kind, count)
        assert layer["total_bounds"] == pytest.approx((-70.5, -33.875, -70.5, -33.8746), abs=1e-4)
    assert (tmp_path / "out/distress.csv").read_bytes().startswith(b"\xef\xbb\xbfframe,")
    assert all(row["frame"].startswith("'=路") for row in csv_rows(tmp_path / "out/distress.csv"))
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "<i>" not in page and "The route" in page
    assert all(source.startswith("data:image/") for source in re.findall(r'(?:src|href)="([^"]*)', page))


@pytest.mark.slow
def test_a_video_gives_what_its_frames_give(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "run.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (WIDTH, HEIGHT))
    for frame in frames_of(PIXELS, HEIGHT, STEP // 2):
        video.write(frame)
    video.release()
    found = survey(
        tmp_path / "run.avi",
        tmp_path / "out",
        positions=put(tmp_path / "p.csv", "frame,chainage\n0,0\n86,48.16\n"),
        every=2,
    )
    assert_true_to_the_road(found)
    assert "data:image/jpeg" in (tmp_path / "out/report.html").read_text("utf-8")
    whole = (tmp_path / "run.avi").read_bytes()
    assert survey(put(tmp_path / "cut.avi", whole[: len(whole) // 2]), tmp_path / "cut", spacing=0.56).unreadable > 30
    with pytest.raises(BlemishError, match="cannot be read as a video"):
        survey(put(tmp_path / "junk.mp4", "junk"), tmp_path / "junk")


def test_a_class_with_no_weight_gives_no_index(frames, tmp_path):
    model = exact_model(classes=("split", "D10", "D40"))
    found = survey(frames, tmp_path, model)
    assert found.sections[0].pci is None and "--classes split=crack" in " ".join(found.notes)
    assert survey(frames, tmp_path, model, classes="split=crack", resume=True).sections[0].pci < 100


@pytest.mark.slow
def test_a_survey_resumes_from_any_torn_row_and_overwrites_no_other(frames, tmp_path):
    survey(frames, tmp_path)
    whole, rows = snapshot(tmp_path), (tmp_path / "frames.jsonl").read_bytes()
    for cut in (0, 20, rows.index(b"\n") + 1, len(rows) // 2, len(rows) - 1):
        put(tmp_path / "frames.jsonl", rows[:cut])
        survey(frames, tmp_path, resume=True)
        assert all((path.read_bytes() == content) for path, content in whole.items() if path.suffix != ".html")
    for settings, cause in (({}, "--resume"), ({"resume": True, "every": 2}, "another model")):
        with pytest.raises(BlemishError, match=cause):
            survey(frames, tmp_path, **settings)
    with pytest.raises(BlemishError, match="inside"):
        survey(frames, frames / "out")


@pytest.mark.slow
def test_footage_unlike_the_training_images_is_called_out_and_not_graded(tmp_path):
    view = surface(0, (960, 540), 0)
    view[:300] = np.linspace((110, 160, 240), (220, 230, 250), 300)[:, None]  # a dashcam's sky
    folder = write_frames(tmp_path / "f", [view] * 3)
    done = run_cli("survey", "pavement", folder, "--out", tmp_path / "out", "--mm-per-pixel", 5, "--spacing", 3)
    assert done.returncode == 0 and "forward-facing" in done.stderr
    assert [(row["pci"], row["grade"]) for row in csv_rows(tmp_path / "out/sections.csv")] == [("", "not surveyed")]
    assert json.loads((tmp_path / "out/distress.geojson").read_bytes()) == {"type": "FeatureCollection", "features": []}

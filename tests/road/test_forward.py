"""Surveys with a camera that looks ahead."""

import drives
import numpy as np
import pytest
from conftest import put, run_cli
from dark_spots import write_model
from PIL import Image
from roads import DarkMarks, exact_model, write_frames

import blemish
from blemish import BlemishError
from blemish.calibration.ood import TrainingViews, fit_ood_statistics
from blemish.inference.model import Model
from blemish.road import pipeline
from blemish.road.birds_eye import birds_eye
from blemish.road.ground import projected, read_ground

CAMERA, RATE, METRES = drives.Camera((400, 224), pitch=10, fov=70, bonnet=0.12), 8, 70
ROAD = drives.Road(METRES + 20, crack_width=0.08).with_cracks(8, METRES, seed=3, gap=(1, 3))
ALONG = drives.distances(METRES, 6, RATE, wait=3)
TRUE_LENGTH = sum(crack.length for crack in ROAD.cracks)


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drive")
    drives.write_drive(folder / "v.mp4", CAMERA.frames(ROAD, ALONG), RATE)
    put(folder / "t.gpx", drives.gpx(drives.fixes(ALONG, RATE, drift=1, jitter=1)))
    put(folder / "g.toml", CAMERA.toml)
    return folder


@pytest.fixture
def surveyed(drive, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "write_report", lambda *_: None)  # charts take longer than the survey

    def run(model=None, frames=drive / "v.mp4", **settings):
        given = {"positions": drive / "t.gpx", "ground": drive / "g.toml", "resume": True} | settings
        return blemish.survey(model or exact_model(), frames, tmp_path / "out", **given)

    return run


def length(found):
    return sum(distress.length_m for distress in found.distresses)


@pytest.mark.slow
def test_each_crack_is_counted_once_measured_and_placed(drive, tmp_path):
    settings = {"positions": drive / "t.gpx", "ground": drive / "g.toml"}
    found = blemish.survey(exact_model(), drive / "v.mp4", tmp_path, **settings)
    assert sorted(d.label for d in found.distresses) == sorted(crack.label for crack in ROAD.cracks)
    assert length(found) == pytest.approx(TRUE_LENGTH, rel=0.05)
    assert max(drives.place_errors(found.distresses, ROAD.cracks)) < 5
    assert found.sections[0].surveyed_m2 == pytest.approx(3.6 * (METRES + 2), rel=0.06)
    assert found.sections[0].pci < 80 and found.frames < len(ALONG) - 3 * RATE and not found.notes
    frames = list(CAMERA.frames(ROAD, ALONG))
    for distress in found.distresses:  # boxes are in the frame, and above the bonnet
        x0, y0, x1, y1 = map(round, distress.box)
        assert frames[int(distress.frame)][y0 - 1 : y1 + 1, x0:x1].min() < 60 and y1 < 0.88 * 224
    assert "data:image/jpeg" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"mm_per_pixel": 8}, {"positions": None}])
def test_without_the_ground_there_are_counts_and_no_index(settings, surveyed):
    found = surveyed(ground=None, **settings)
    assert len(found.distresses) == pytest.approx(len(ROAD.cracks), rel=0.1) and "--ground" in " ".join(found.notes)
    assert {d.length_m for d in found.distresses} == {s.pci for s in found.sections} == {None}


@pytest.mark.slow
def test_the_horizon_of_an_unmarked_road_is_found_from_its_motion(surveyed, tmp_path):
    road = drives.Road(60, has_markings=False, crack_width=0.08).with_cracks(8, 38, seed=1, gap=(1, 3))
    frames = write_frames(tmp_path / "f", drives.Camera((400, 224), pitch=20).frames(road, np.arange(0, 38, 0.7)))
    assert len(surveyed(frames=frames, ground=None, positions=None).distresses) == len(road.cracks)


@pytest.mark.slow
def test_a_gap_in_the_track_is_not_surveyed_and_resuming_follows_the_settings(surveyed, tmp_path):
    points = drives.fixes(ALONG, RATE)
    track = put(tmp_path / "gap.gpx", drives.gpx(points[:3] + points[15:]))  # from 12 m to 48 m
    found = surveyed(positions=track, section=10)
    assert [section.grade == "not surveyed" for section in found.sections[:6]] == [False, *[True] * 4, False]
    assert not [d for d in found.distresses if 18 < d.chainage_m < 48]
    stored = tmp_path / "out/frames.jsonl"
    whole = stored.read_bytes()
    put(stored, whole[: len(whole) // 2])
    assert surveyed(positions=track, section=10).distresses == found.distresses and stored.read_bytes() == whole
    wrong = put(tmp_path / "g.toml", CAMERA.toml.replace("1.4", "2.0"))
    assert "times as far" in " ".join(surveyed(ground=wrong).notes)


class Wide(DarkMarks):
    """Finds only what is wider than tall, and knows only frames with a sky."""

    def run(self, pixels, one_core=False):
        corners, scores, _ = super().run(pixels)
        return [corners, scores * (0, 1, 0), np.array([pixels[:4].mean() / 100])]


@pytest.mark.slow
def test_a_model_that_was_trained_on_whole_frames_is_shown_them(surveyed, tmp_path):
    road, camera = drives.Road(50, crack_width=0.1), drives.Camera((400, 224), pitch=10, fov=70)
    for y in (10, 15, 20):
        road.draw([(0.2, y), (1.6, y)], 0.1, 10)
    frames = list(camera.frames(road, np.arange(0, 24, 0.6)))
    views = TrainingViews([frame + np.uint8(n % 9) for n, frame in enumerate(frames)], list(map(str, range(40))))
    sizes = {"input_size": camera.size, "image_size": camera.size, "tile_from": None}
    card = exact_model(**sizes, familiar=fit_ood_statistics(Wide(), views)).card
    settings = {"frames": write_frames(tmp_path / "f", frames), "positions": None, "spacing": 0.6}
    found = surveyed(Model(card, Wide(), tmp_path), **settings)
    assert "whole frames" in found.facts["Lane"]
    assert np.array([(d.chainage_m, d.length_m) for d in found.distresses]) == pytest.approx(
        np.array([(10, 1.5), (15, 1.5), (20, 1.5)]), abs=0.15
    )
    ground = put(tmp_path / "g.toml", f'show = "above"\n{camera.toml}')
    assert "from above" in surveyed(Model(card, Wide(), tmp_path), ground=ground, **settings).facts["Lane"]


@pytest.mark.slow
def test_a_mask_is_painted_on_the_frame_and_a_segmenter_measures_along_the_crack(surveyed, tmp_path):
    road = drives.Road(45)
    for x in (-1, 1):
        road.draw([(x, 8), (x + 0.3, 11), (x, 14)], 0.15, 10)
    frames = write_frames(tmp_path / "f", CAMERA.frames(road, np.arange(0, 16, 0.8)))
    mask = put(tmp_path / "m.png", np.uint8([[0] * 20 + [255] * 20] * 20))
    model = write_model(tmp_path / "m.onnx", "segment")
    found = surveyed(model, frames, positions=None, spacing=0.8, mask=mask, classes="stain=repair")
    (crack,) = found.distresses
    assert crack.length_m == pytest.approx(6.1, rel=0.1) and crack.width_mm is None
    assert min(x for x, _ in crack.outline) > 200
    assert found.sections[0].surveyed_m2 == pytest.approx(1.8 * found.sections[0].surveyed_m, rel=0.05)


@pytest.mark.parametrize("pitch", [-2, 12, 50])
def test_a_rectangle_and_a_camera_give_the_same_ground(pitch, tmp_path):
    camera = drives.Camera((1920, 1080), 1.6, pitch, 90)
    near = 1 if pitch > 40 else 5
    points = [
        list(map(float, camera.pixel_of(x, y))) for x, y in ((1.2, near), (-1, near + 2), (-1, near), (1.2, near + 2))
    ]
    for text in (camera.toml, f"[rectangle]\npoints = {points}\nwidth = 2.2\nlength = 2\n"):
        ground = read_ground(put(tmp_path / "g.toml", text))
        assert projected(np.array((0.7, 4.0)), ground.homography(camera.size)) == pytest.approx(
            camera.pixel_of(0.7, 4), abs=0.1
        )
        view = birds_eye(ground, camera.size)
        assert camera.pixel_of(0, view.far - 0.06)[1] - camera.pixel_of(0, view.far)[1] >= 0.99
        x0, y0, x1, y1 = view.box_in_frame((0, 0, *view.size))
        assert min(x0, y0) >= -0.1 and x1 <= 1920.1 and y1 <= 1080.1
        boxes = np.array([(500.0, 100, 510, 400), (100, 200, 600, 220)])
        assert view.boxes_in_view(np.array([view.box_in_frame(box) for box in boxes])) == pytest.approx(boxes, abs=0.1)


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        ("", {}, "either a"),
        ("[camera]\nheight = 140\npitch = 5\nfov = 80", {}, "height"),
        ("[camera]\nheight = 1.4\npitch = nan\nfov = 80", {}, "pitch"),
        ("[camera]\nheight = 1.4\npitch = -25\nfov = 80", {}, "finely enough"),
        ("[rectangle]\npoints = [[0, 0], [9, 9], [50, 50], [90, 90]]\nwidth = 3\nlength = 3", {}, "not the corners"),
        ("[rectangle]\npoints = [[0, 900], [900, 900], [600, 700], [300, 700]]\nwidth = 3\nlength = 3", {}, "400x224"),
        (CAMERA.toml, {"mm_per_pixel": 5}, "Leave out"),
        (CAMERA.toml, {"positions": None, "time_offset": 5}, "need a GPX"),
        (CAMERA.toml, {"time_offset": 500}, "do not overlap"),
    ],
)
def test_bad_settings_are_refused_before_any_work(text, settings, cause, surveyed, tmp_path):
    with pytest.raises(BlemishError, match=cause):
        surveyed(ground=put(tmp_path / "g.toml", text), **settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_grid_is_drawn_on_a_frame_and_replaces_only_a_grid(drive, tmp_path):
    video, out = drive / "v.mp4", tmp_path / "grid.png"
    assert blemish.draw_grid(video, out, frame=5) is None and Image.open(out).size == CAMERA.size
    done = run_cli("grid", video, "--ground", drive / "g.toml", "--out", out)
    assert done.returncode == 0 and "3.6 m wide" in done.stdout
    x, y = map(round, CAMERA.pixel_of(0.5, 4))
    red, _, blue = np.array(Image.open(out), int)[y - 1 : y + 2, x].T
    assert (red - blue).max() > 100
    for target, frame, cause in (
        (put(tmp_path / "own.png", ROAD.pixels[:9]), 0, "earlier grid"),
        (out, 999, "no frame"),
    ):
        with pytest.raises(BlemishError, match=cause):
            blemish.draw_grid(video, target, frame=frame)

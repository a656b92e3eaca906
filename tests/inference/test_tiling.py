import cv2
import numpy as np
import pytest
from conftest import json_rows, put, run_cli, surface, voc_xml
from roads import exact_model

import blemish
from blemish.core.boxes import pairwise_iou
from blemish.data.loading import load_dataset
from blemish.data.sizes import SIDE_FOR_BOXES, natural_tile
from blemish.data.synthetic import surface_with_defects
from blemish.data.synthetic_defects import noise
from blemish.inference.tiling import OVERLAP, windows


def drawn(size, *lines):
    pixels = np.full((size[1], size[0], 3), 150, np.uint8)
    for start, end in lines:
        cv2.line(pixels, start, end, (0, 0, 0), 3)
    return pixels


def assert_found(lines, size=(700, 500)):
    found = np.array([d.box for d in exact_model().predict(drawn(size, *lines)).detections])
    truth = np.array([[*(np.min(line, 0) - 2), *(np.max(line, 0) + 3)] for line in lines])
    assert len(found) == len(truth)
    assert (pairwise_iou(truth, found).max(1) > 0.75).all()


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_the_image_and_overlap(seed):
    size, tile = np.random.default_rng(seed).integers(40, 900, (2, 2)).tolist()
    tiles = np.array(windows(size, tile))
    for axis in (0, 1):
        starts, side = np.unique(tiles[:, axis]), min(size[axis], tile[axis])
        assert (starts[0], starts[-1] + side) == (0, size[axis])
        assert (np.diff(starts) <= (1 - OVERLAP) * side + 1).all() and (
            tiles[:, axis + 2] - tiles[:, axis] == side
        ).all()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_a_crack_across_tiles_is_one_detection(seed):
    rng = np.random.default_rng(seed)
    across, slant = int(rng.integers(60, 260)), int(rng.integers(0, 200)) * (seed % 2)
    start, end = int(rng.integers(5, 80)), int(rng.integers(400, 495))
    line = [(across, start), (across + slant, end)]
    assert_found([[point[::-1] for point in line] if seed % 4 < 2 else line])


@pytest.mark.parametrize("seed", range(20))
def test_cracks_side_by_side_stay_apart(seed):
    rng = np.random.default_rng(seed)
    x, gap = int(rng.integers(30, 600)), int(rng.integers(10, 40))
    assert_found(
        [[(x + shift, int(rng.integers(5, 100))), (x + shift, int(rng.integers(400, 495)))] for shift in (0, gap)]
    )


def test_cracks_in_line_with_a_gap_between_stay_apart():
    assert_found([[(300, 10), (300, 190)], [(300, 230), (300, 480)]])


def test_a_far_larger_frame_is_tiled_by_default_and_the_command_says_so(detector, tmp_path):
    parts = [surface_with_defects((128, 96), 1, np.random.default_rng(seed)) for seed in range(12)]
    parts = [((pixels * (135 / pixels.mean())).clip(0, 255).astype(np.uint8), shapes) for pixels, shapes in parts]
    frame = np.vstack([np.hstack([pixels for pixels, _ in parts[row : row + 4]]) for row in (0, 4, 8)])
    truth = np.array(
        [np.add(shapes[0].corners, (128 * (n % 4), 96 * (n // 4)) * 2) for n, (_, shapes) in enumerate(parts)]
    )
    done = run_cli("predict", detector.folder, put(tmp_path / "frame.png", frame))
    (row,) = json_rows(done.stdout)
    assert row["tiles"] == 20 and "tiles of 128x96" in done.stderr
    assert (pairwise_iou(truth, np.array([d["box"] for d in row["detections"]])).max(1) > 0.5).mean() >= 0.7
    assert blemish.load(detector, tile=0).predict(frame).tiles == 0
    assert blemish.load(detector, tile=256).predict(frame).tiles == 6


def test_the_usual_scene_in_finer_pixels_is_seen_whole(detector):
    pixels = surface(5, (128, 96), 2)
    usual, fine = (
        detector.model.predict(p) for p in (pixels, cv2.resize(pixels, None, fx=8, fy=8, interpolation=cv2.INTER_CUBIC))
    )
    assert (fine.tiles, fine.verdict, len(fine.detections)) == (0, usual.verdict, len(usual.detections))


@pytest.mark.slow
def test_training_tiles_by_itself_when_defects_would_vanish(box_data, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(8):
        pixels = (140 + 6 * noise((1700, 700), (3, 3), rng) + 9 * noise((1700, 700), (70, 70), rng)).astype(np.uint8)
        spots = rng.integers(20, (1680, 680), (14, 2)).tolist()
        for spot in spots:
            cv2.circle(pixels, spot, 4, 30, -1)
        put(tmp_path / "data" / f"{number}.jpg", pixels)
        put(
            tmp_path / "data" / f"{number}.xml",
            voc_xml(*(("pit", x - 4, y - 4, x + 5, y + 5) for x, y in spots), size=(1700, 700)),
        )
    assert [natural_tile(load_dataset(data), SIDE_FOR_BOXES) for data in (tmp_path / "data", box_data)] == [320, 0]
    run = blemish.train(tmp_path / "data", tmp_path / "run", epochs=2, batch=4, precision="float")
    assert run.config.tile == 320 and run.metrics["map50"] > 0.7
    assert blemish.load(run.model_file).predict(pixels).tiles == 21
    assert blemish.explainer(run).explain(pixels[:400, :700]).fused.shape == (400, 700)


@pytest.mark.parametrize("name", ["classifier", "detector"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_frame_is_judged_no_better_than_its_middle_third(name, axis, request):
    model = request.getfixturevalue(name).model
    size, failed = model.card.input_size, 0
    for seed in range(12):
        middle, side = surface(seed, size, 1), surface(seed, size, 0)  # one surface, with the defect and without
        if model.predict(np.flip(side, axis)).verdict != "pass":
            continue
        alone, long = (
            model.predict(middle),
            model.predict(np.concatenate([np.flip(side, axis), middle, np.flip(side, axis)], axis)),
        )
        assert long.tiles == 5 and (long.verdict == "fail" or alone.verdict != "fail")
        assert long.verdict != "pass" or alone.verdict == "pass"
        failed += alone.verdict == "fail"
    assert failed >= 6

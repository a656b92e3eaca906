"""What was not seen never passes: covered areas, odd shapes, further pages, other formats and stale rows."""

import io

import cv2
import numpy as np
import pytest
from conftest import csv_rows, json_rows, put, run_cli, surface
from PIL import Image, TiffImagePlugin
from roads import exact_model

import blemish
from blemish import BlemishError
from blemish.core.boxes import Boxes
from blemish.core.card import Rules
from blemish.core.images import MAX_PAGES, read_header, read_pages
from blemish.data.synthetic_defects import noise
from blemish.inference.batch import predict_files
from blemish.inference.parts import part_of
from blemish.tasks.box_rules import rescored


def saved(pages, file_format, **options):
    out, (first, *others) = io.BytesIO(), map(Image.fromarray, pages)
    first.save(out, file_format, save_all=True, append_images=others, **options)
    return out.getvalue()


@pytest.fixture(scope="module")
def examples(detector):
    """An image that the detector passes, and one that it fails."""
    images = [surface(seed, (128, 96), seed % 2) for seed in range(20)]
    return [next(i for i in images if detector.model.predict(i).verdict == verdict) for verdict in ("pass", "fail")]


@pytest.fixture(scope="module")
def sheet(detector):
    """A large sound frame that passes."""
    frames = (surface(seed, (512, 288), 0) for seed in range(20))
    return next(frame for frame in frames if detector.model.predict(frame).verdict == "pass")


def covered(pixels, where, cover):
    changed = pixels.copy()
    changed[where] = cv2.GaussianBlur(pixels, (0, 0), 5)[where] if cover == "smear" else cover
    return changed


@pytest.mark.parametrize("cover", [0, 128, 255, "smear"])
def test_a_covered_quarter_is_named_unless_it_lies_outside_the_region(cover, detector, sheet, tmp_path):
    frame = covered(sheet, np.s_[:, :128], cover)
    result = detector.model.predict(frame)
    assert result.verdict == "review" and "in the area [0, 0, " in result.reason
    assert int(result.reason.split(", ")[-2]) <= 256
    for region, verdict in (([140, 0, 512, 288], "pass"), ([60, 0, 512, 288], "review")):
        assert blemish.calibrate(detector, tmp_path / "m.onnx", region=region).predict(frame).verdict == verdict


@pytest.mark.parametrize("name", ["classifier", "detector"])
@pytest.mark.parametrize("cover", [0, 128, 255])
def test_a_partly_covered_frame_of_the_usual_size_never_passes(name, cover, request):
    model = request.getfixturevalue(name).model
    width, height = model.card.input_size
    frames = [covered(surface(s, (width, height), 0), np.s_[: height // 2, width // 2 :], cover) for s in range(10)]
    assert {result.verdict for result in model.predict_many(frames)} == {"review"}


def test_a_defect_in_sight_fails_a_frame_that_is_covered_elsewhere(detector, sheet, examples):
    frame, bad = covered(sheet, np.s_[:, :128], 0), examples[1]
    frame[-96:, -128:] = (bad * (sheet[-96:, -128:].mean() / bad.mean())).clip(0, 255)
    assert detector.model.predict(frame).verdict == "fail"


def test_the_road_model_sees_a_covered_quarter():
    grey = 130 + sum(9 * noise((512, 512), (grain, grain), np.random.default_rng(grain)) for grain in (1, 2, 5))
    road, model = grey.clip(0, 255).astype(np.uint8), blemish.load("pavement")
    assert model.predict(road).verdict == "pass"
    assert model.predict(covered(road, np.s_[:, :128], 255)).reason.startswith("unfamiliar image")


def test_an_image_that_does_not_reach_the_region_never_passes(detector, examples, tmp_path):
    model = blemish.calibrate(detector, tmp_path / "m.onnx", region=[200, 0, 300, 90])
    assert "region" in model.predict(examples[0]).error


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


@pytest.mark.parametrize(("suffix", "options"), [("tiff", {}), ("png", {}), ("webp", {"lossless": True})])
def test_the_worst_page_decides(suffix, options, detector, examples, tmp_path):
    good, bad = examples
    path = put(tmp_path / f"a.{suffix}", saved([good, bad, good[::-1]], suffix, **options))
    model, alone = detector.model, detector.model.predict(bad)
    with Image.open(path) as opened:
        results = [model.predict(path), model.predict(opened), *model.predict_many([path, opened.copy()])]
    assert [(r.verdict, r.page) for r in results] == [("fail", 2)] * 3 + [("pass", 1)]
    assert results[0].detections == alone.detections
    assert model.predict(saved([good, good * 0], suffix, **options)).verdict == "review"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_file_cut_short_never_loses_a_page_quietly(compression):
    pages = [surface(seed, (16, 16), 0) for seed in range(2)]
    content = saved(pages, "TIFF", compression=compression)
    for cut in range(0, len(content), 3):
        try:
            assert np.array_equal([page.pixels for page in read_pages(content[:cut])], pages)
        except BlemishError:
            continue


def test_pages_of_sixteen_bit_colour_previews_and_the_limit():
    pages = [surface(seed, (32, 32), 0) for seed in range(2)]
    deep = cv2.imencodemulti(".tiff", [page[..., ::-1].astype(np.uint16) * 257 for page in pages])[1].tobytes()
    assert np.array_equal([page.pixels for page in read_pages(deep)], pages)
    with TiffImagePlugin.AppendingTiffWriter(out := io.BytesIO()) as writer:
        for page, is_preview in ((pages[0], 0), (pages[0][::4, ::4], 1)):
            Image.fromarray(page).save(writer, "TIFF", tiffinfo={254: is_preview})
            writer.newFrame()
    assert read_header(out.getvalue()).pages == 1
    with pytest.raises(BlemishError, match="limit"):
        read_header(saved([pages[0][:1, :1]] * (MAX_PAGES + 1), "TIFF"))


def test_every_file_in_a_folder_is_read_or_named(detector, examples, tmp_path):
    for name, options in {"a.avif": {"quality": 100}, "b.jp2": {}, "c.0001": {"format": "PNG"}}.items():
        put(tmp_path / name, examples[1], **options)
    for name in ("d.HEIC", "e.mp4", "f.xml"):
        put(tmp_path / name, b"\0\0\0\x18ftypheic" + bytes(99))
    done = run_cli("predict", detector.folder, tmp_path)
    assert [(row["verdict"], bool(row["error"])) for row in json_rows(done.stdout)] == [("fail", False)] * 3 + [
        ("review", True)
    ]
    assert done.returncode == 1 and "1 files are not images" in done.stderr and "e.mp4" in done.stderr


def test_the_pieces_of_a_crack_are_measured_together():
    model = exact_model(256, rules=Rules(min_size={"transverse": 100}))

    def verdict(*spans):
        pixels = np.full((256, 256, 3), 150, np.uint8)
        for start, end in spans:
            pixels[99:102, start:end] = 0
        return model.predict(pixels).verdict

    assert verdict((10, 70), (85, 145)) == verdict((10, 50), (55, 95), (100, 140)) == "fail"
    assert verdict((10, 70)) == verdict((10, 70), (180, 240)) == verdict((10, 50), (55, 95)) == "pass"


@pytest.mark.parametrize("seed", range(10))
def test_weaker_pieces_never_change_what_stronger_ones_amount_to(seed):
    rng, card = np.random.default_rng(seed), exact_model(rules=Rules(min_size={"transverse": 60})).card
    corners = rng.uniform(0, 200, (40, 2))
    boxes = Boxes(np.hstack((corners, corners + rng.uniform(2, 40, (40, 2)))), np.ones(40, int), rng.random(40))
    scores, strong = rescored(card, boxes), boxes.scores >= 0.5
    assert (scores <= boxes.scores).all() and scores.any()
    assert np.array_equal(rescored(card, boxes[strong]), np.where(scores >= 0.5, scores, 0)[strong])


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_resumed_job_inspects_changed_images_and_refuses_another_model(suffix, detector, examples, tmp_path):
    out, folder = tmp_path / f"rows.{suffix}", tmp_path / "in"

    def resumed(model=detector.model):
        inspected = []
        predict_files(model, [str(folder)], inspected.append, out=out, resume=True)
        rows = csv_rows(out) if suffix == "csv" else json_rows(out.read_text("utf-8"))
        return len(inspected), {row["image"][-5]: row["verdict"] for row in rows}, len(rows)

    for name, content in {"a.bmp": examples[0], "b.bmp": examples[0], "c.bmp": b""}.items():
        put(folder / name, content)
    assert resumed() == (3, {"a": "pass", "b": "pass", "c": "review"}, 3)
    put(folder / "a.bmp", examples[1]), put(folder / "c.bmp", examples[0])
    assert resumed() == (2, {"a": "fail", "b": "pass", "c": "pass"}, 3)
    before = out.read_bytes()
    for other in (blemish.calibrate(detector, tmp_path / "m.onnx", max_escape=0.3), blemish.load(detector, tile=64)):
        with pytest.raises(BlemishError, match="another model"):
            resumed(other)
    assert resumed()[0] == 0 and out.read_bytes() == before


def test_one_name_in_two_folders_is_two_parts(detector, examples, tmp_path):
    model = blemish.calibrate(detector, tmp_path / "m.onnx", part_pattern=r"(.+)_\d")
    days = [
        put(tmp_path / "in" / day / "p7_1.png", image).parent
        for day, image in zip(("mon", "tue"), examples, strict=True)
    ]
    for paths in ([tmp_path / "in"], days):
        tally = predict_files(model, list(map(str, paths)), lambda _: None)
        assert tally.parts == {"mon/p7": ("pass", 1), "tue/p7": ("fail", 1)}
        assert [result.part for result in model.predict_many(paths)] == list(tally.parts)
        assert len({result.part for result in model.predict_many(iter(paths))}) == 2
    for day in days:
        tally = predict_files(model, [str(day)], lambda _: None, out=tmp_path / "rows.csv", resume=True)
    assert list(tally.parts) == ["mon/p7", "tue/p7"] and model.predict(days[0] / "p7_1.png").part == "p7"
    cameras = model.card.changed(rules=Rules(part_pattern=r"cam\d/(\w+)"))
    assert {part_of(cameras, f"mon/cam{number}/p7.png") for number in (1, 2)} == {"mon/p7"}


def test_opencvs_frames_and_its_none(detector, examples):
    model, frame = detector.model, (examples[1] * (1.0, 0.9, 0.8)).astype(np.uint8)
    as_opencv = cv2.cvtColor(frame, cv2.COLOR_RGB2BGR)
    assert model.predict(as_opencv, bgr=True) == model.predict(frame) != model.predict(as_opencv)
    assert model.predict(cv2.cvtColor(frame, cv2.COLOR_RGB2BGRA), bgr=True) == model.predict(frame)
    assert model.predict_part([as_opencv], bgr=True).shots == list(model.predict_many([frame]))
    for call in (model.predict, model.predict_many):
        with pytest.raises(BlemishError, match="None"):
            call(None)
    assert [bool(result.error) for result in model.predict_many([None, frame, 7])] == [True, False, True]

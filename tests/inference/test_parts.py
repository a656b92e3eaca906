from conftest import csv_rows, json_rows, put, run_cli, surface

import blemish
from blemish.core.card import Rules
from blemish.inference.batch import predict_files
from blemish.inference.parts import part_of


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


def test_a_part_gets_the_worst_verdict_of_its_shots(detector, tmp_path):
    images = [surface(seed, (128, 96), seed % 2) for seed in range(20)]
    good, bad = (
        next(i for i in images if detector.model.predict(i).verdict == verdict) for verdict in ("pass", "fail")
    )
    for name, content in {"A_1": good, "A_2": bad, "B_1": good, "B_2": good, "C_1": good, "C_2": b""}.items():
        put(tmp_path / "shots" / f"{name}.png", content)
    run_cli("calibrate", detector.folder, "--part-pattern", r"(.+)_\d", "--out", tmp_path / "m.onnx")
    done = run_cli("predict", tmp_path / "m.onnx", tmp_path / "shots", "--parts", tmp_path / "parts.csv")
    assert [row["part"] for row in json_rows(done.stdout)] == list("AABBCC")
    assert [tuple(row.values()) for row in csv_rows(tmp_path / "parts.csv")] == [
        ("A", "fail", "2"),
        ("B", "pass", "2"),
        ("C", "review", "2"),
    ]
    assert detector.model.predict_part([good, bad]).verdict == "fail"

from conftest import CARD, put, surface

import blemish
from blemish.calibration.parts import part_name
from blemish.core.card import Rules


def test_class_and_split_folders_do_not_divide_a_part_but_days_do(classifier, tmp_path):
    card = CARD.changed(rules=Rules(part_pattern=r"(.+)_\d"))
    assert {part_name(card, name) for name in ("train/good/p7_1.jpg", "test/Dent/p7_2.jpg")} == {"p7"}
    for seed, name in enumerate(("day1/good/p7_1", "day1/rust/p7_2", "day2/good/p7_1", "day2/good/p7_2")):
        put(tmp_path / "data" / f"{name}.png", surface(seed, (64, 64), 0))
    put(
        tmp_path / "data/labels.csv",
        "image,label\n"
        + "".join(
            f"{p.relative_to(tmp_path / 'data').as_posix()},{p.parent.name}\n"
            for p in (tmp_path / "data").rglob("*.png")
        ),
    )
    model = blemish.calibrate(classifier, tmp_path / "m.onnx", part_pattern=r"(.+)_\d")
    evaluation = blemish.evaluate(model, tmp_path / "data")
    assert (evaluation.groups, evaluation.promise.defective_parts, evaluation.promise.good_parts) == (2, 1, 1)

"""The figures on the road model's card. SETS also holds `motorbike` from `box_sets.py`, and `sound-road/test`."""

import os
from pathlib import Path

from harness import row, run_parts

import blemish

MODEL = os.environ.get("ROAD_MODEL", "pavement")
FOUR = "D00=longitudinal,D10=transverse,D20=alligator,Repair=repair"


def views(data: Path, _work: Path) -> None:
    for name in ("pavement", "motorbike"):
        four, five = (blemish.evaluate(MODEL, data / name, classes=classes).to_dict() for classes in (FOUR, None))
        classes = (f"{label} {own['ap50']:.2f}" for label, own in five["per_class"].items())
        figures = (
            "{:.3f} ({:.3f} to {:.3f})".format(each["map50"], *each["intervals"]["map50"]) for each in (four, five)
        )
        row(name, *classes, *figures, f"recall {five['recall']:.2f}")


def verdicts(data: Path, _work: Path) -> None:
    model = blemish.load(MODEL)
    row("Images", "Count", "Boxes for each 100", "With a box", "Unfamiliar", "Pass", "Fail")
    for name in (
        "sound-road/test",
        "pavement/test",
        "motorbike/test",
        "steel-strip/test",
        "aluminium-sheet",
        "magnetic-tile",
    ):
        results = list(model.predict_many(data / name))
        counts = [
            (len(r.detections), bool(r.detections), r.novelty > 1, r.verdict == "pass", r.verdict == "fail")
            for r in results
        ]
        row(name, len(results), *(f"{100 * sum(column) / len(results):.1f}" for column in zip(*counts, strict=True)))


if __name__ == "__main__":
    run_parts(__doc__, views, verdicts)

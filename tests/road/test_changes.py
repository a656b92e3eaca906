"""Comparing two surveys of one road."""

import drives
import numpy as np
import pytest
from conftest import csv_rows, put, run_cli
from roads import exact_model, plain, write_frames

import blemish
from blemish import BlemishError
from blemish.road import pipeline
from blemish.road.pairing import paired
from blemish.road.record import Damage

# Each crack's place in metres. The one at 40 m lies where two sections meet.
OLD = (10, 40, 50, 70, 90)
NEW = (10, 40, 64, 66, 70, 74, 90, 110)


@pytest.fixture
def surveyed(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "write_report", lambda *_: None)

    def run(name, metres, cracks, error=0.0, torn=(), has_map=True, **settings):
        """Survey a frame at each of `metres`. The receiver is off by `error` along the road."""
        marks = [(number, 4, 60, 124, 64) for number, at in enumerate(metres) if at in cracks]
        folder = write_frames(tmp_path / f"{name}-frames", plain(len(metres), *marks))
        for at in torn:
            put(folder / f"f{metres.index(at)}.jpg", b"torn")
        rows = "".join(f"f{n},{x},{y}\n" for n, (x, y) in enumerate(drives.place_of(np.array(metres) + error)))
        table = put(tmp_path / f"{name}.csv", "frame,lon,lat\n" + rows) if has_map else None
        given = {"positions": table, "mm_per_pixel": 10, "section": 20} | settings
        blemish.survey(exact_model(), folder, tmp_path / name, **given)
        return tmp_path / name

    return run


@pytest.mark.slow
def test_sections_are_compared_on_the_road_that_both_surveys_saw(surveyed, tmp_path):
    old = surveyed("old", range(0, 120, 2), OLD)
    new = surveyed("new", range(136, -8, -2), NEW, error=-7, torn=range(102, 122, 2), section=50)
    done = run_cli("compare-surveys", old, new, "--out", tmp_path / "out")
    assert done.returncode == 0 and "1 section got worse" in done.stdout and "opposite directions" in done.stderr
    rows = csv_rows(tmp_path / "out/changes.csv")
    assert [row["change"] for row in rows] == ["same", "same", "better", "worse", "same", "not compared"]
    assert [row["new_distresses"] for row in rows] == ["1", "0", "1", "4", "1", ""]
    assert float(rows[3]["new_pci"]) == pytest.approx(100 - 15 * (100 * 4 * 0.24 / (10 * 1.28**2)) ** 0.412, abs=1)
    assert "K0+060 to K0+080 lost most" in (tmp_path / "out/changes.html").read_text("utf-8")
    itself = blemish.compare_surveys(old, old).sections
    assert [own.old_pci for own in itself] == pytest.approx(
        [float(r["pci"]) for r in csv_rows(old / "sections.csv")], abs=0.3
    )
    assert {own.change for own in itself} == {"same"}
    with pytest.raises(BlemishError, match="never run together"):
        blemish.compare_surveys(old, surveyed("far", range(500, 530, 2), ()))
    (new / "survey.json").unlink()
    for folder, cause in ((new, "--resume"), (tmp_path, "holds no survey")):
        with pytest.raises(BlemishError, match=cause):
            blemish.compare_surveys(old, folder)


def test_a_clock_that_is_a_second_out_moves_no_distress():
    rng = np.random.default_rng(0)
    places, sizes = np.sort(rng.uniform(0, 1000, 80)), rng.uniform(0.2, 2, 80)
    old, new = (
        [Damage("crack", at + shift + rng.normal(0, 0.3), 0, size) for at, size in zip(places, sizes, strict=True)]
        for shift in (0, 25)
    )
    assert paired(old, new)[0] == {number: number for number in range(80)}
    assert paired(old[:1], new[:1])[0] == paired([], new)[0] == paired(old, [])[0] == {}


@pytest.mark.slow
def test_without_a_map_or_a_scale_counts_are_compared_by_chainage(surveyed):
    old = surveyed("old", range(40, 100, 2), OLD, has_map=False, spacing=2, start=40)
    new = surveyed("new", range(60, 100, 2), NEW, has_map=False, spacing=2, start=60, mm_per_pixel=None)
    changes = blemish.compare_surveys(old, new)
    assert [own.change for own in changes.sections] == ["not compared", "worse", "same"]
    assert changes.worse[0].new_pci is None and len(changes.notes) == 2

import shutil

from conftest import put, voc_xml

import blemish


def test_a_model_ranks_planted_wrong_classes_first(classifier, class_data, tmp_path):
    data = shutil.copytree(class_data, tmp_path / "data")
    planted = {f"good/moved-{number}.jpg" for number in (1, 2, 3)}
    for number in (1, 2, 3):
        (data / "crack" / f"{number}.jpg").rename(data / "good" / f"moved-{number}.jpg")
    suspects = blemish.audit(data, model=classifier, out=tmp_path / "out").suspects
    assert planted <= {suspect.file for suspect in suspects[:5]}


def test_a_model_ranks_erased_boxes_first(detector, box_data, tmp_path):
    data = shutil.copytree(box_data, tmp_path / "data")
    erased = {f"images/{number}.jpg" for number in range(1, 13)}
    for number in range(1, 13):
        put(data / "annotations" / f"{number}.xml", voc_xml(size=(128, 96)))
    suspects = blemish.audit(data, model=detector, out=tmp_path / "out").suspects
    assert all(suspect.file in erased and suspect.kind == "missing-label" for suspect in suspects[:5])

import shutil

from conftest import FORMAT_1, put, surface, voc_xml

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


def test_labels_that_the_model_may_not_or_cannot_see_are_not_doubted(tmp_path):
    for name, pixels in (("clear", surface(0, (128, 96), 0)), ("black", 0 * surface(1, (128, 96), 0))):
        put(tmp_path / f"data/{name}.png", pixels)
        put(tmp_path / f"data/{name}.xml", voc_xml(("pit", 100, 70, 120, 90), size=(128, 96), filename=f"{name}.png"))
    cropped = blemish.calibrate(FORMAT_1 / "run", tmp_path / "m.onnx", region=[0, 0, 64, 64])
    doubted = [blemish.audit(tmp_path / "data", model=model).suspects for model in (FORMAT_1 / "run", cropped.path)]
    assert [[each.file for each in own if each.kind == "unseen-box"] for own in doubted] == [["clear.png"], []]

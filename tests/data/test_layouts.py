"""Every file of a data set is an image, a label that was used, or litter."""

import csv
import io
import json
import zipfile

import numpy as np
import pytest
from conftest import put, surface, voc_xml
from PIL import ExifTags, Image

import blemish
from blemish import BlemishError
from blemish.data.classes import sounds_good
from blemish.data.documents import BrokenFileError, decimal_mark, number
from blemish.data.loading import load_dataset, scan_dataset
from blemish.training.tasks import training_task_for

PIT = ("pit", 24, 16, 48, 48)


def write(folder, images, files=None):
    for index, name in enumerate(images):
        put(folder / name, surface(index))
    for name, content in (files or {}).items():
        put(folder / name, content)
    return folder


def read(folder, **options):
    return {
        s.name: s.label or [(b.label, *(round(v, 2) for v in b.corners)) for b in s.shapes]
        for s in load_dataset(folder, **options).samples
    }


def workbook(*cells):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        file.writestr("xl/sharedStrings.xml", "".join(f"<si><t>{cell}</t></si>" for cell in cells))
    return content.getvalue()


SORTED = ["good/p1.jpg", "good/p2.jpg", "pit/p3.jpg", "pit/p4.jpg"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("grades.csv", "p1.jpg  0.0  mono\np2.jpg  1.0  poly\n"),
        ("grades.csv", "Bild;Befund\np1;gut\np2;gut\np3;Delle\n"),
        ("train.txt", "good/p1.jpg 0\ngood/p2.jpg 0\npit/p3.jpg 1\n"),
        ("via.json", '{"p1.jpg123": {"filename": "p1.jpg", "regions": []}}'),
        ("ann/p3.jpg.json", '{"objects": []}'),
        ("pit/p3.txt", "12 8 48 40 pit extra"),
        ("grades.xlsx", workbook("p1.jpg", "pit")),
        ("truth.mat", b"MATLAB 5.0"),
    ],
)
def test_labels_that_were_not_read_refuse_the_set_until_a_format_is_named(tmp_path, name, content):
    write(tmp_path, SORTED, {name: content})
    found = blemish.audit(tmp_path)
    assert found.has_unread_files
    assert [problem.file for problem in found.problems if problem.kind.endswith("-label")] == [name]
    with pytest.raises(BlemishError, match=name.rpartition("/")[2]):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, format="folders").ignored == (name,)


def test_litter_is_counted_and_refuses_nothing(tmp_path):
    litter = {
        "README.txt": "p1.jpg\np2.jpg\np3.jpg",
        "LICENSE": "MIT",
        "notes.txt": "Taken on line 3.\nThe lamp failed in p1.jpg.\n",
        "camera.json": '{"gain": 1, "exposure": 2}',
        "plan.xlsx": workbook("Monday"),
        "split.py": "open('p1.jpg')",
        "good/Thumbs.db": b"\1p1.jpg",
        "good/p1.npy": b"\x93NUMPY",
        "labels.cache": "p1.jpg",
    }
    dataset = load_dataset(write(tmp_path, SORTED, litter))
    assert (set(dataset.ignored), dataset.problems) == (set(litter), ())
    assert dataset.summary() == "4 images in class folders: 2 classes (good, pit); no splits; 9 other files ignored"


def test_a_label_that_matches_no_image_cannot_leave_one_good(tmp_path):
    write(tmp_path, ["a.jpg", "b (1).jpg"], {"a.xml": voc_xml(PIT), "b.xml": voc_xml(PIT)})
    with pytest.raises(BlemishError, match=r"b\.xml.*b \(1\)\.jpg"):
        load_dataset(tmp_path)


def test_an_image_in_a_defects_folder_needs_a_box(tmp_path):
    write(tmp_path, ["good/a.jpg", "pit/b.jpg", "pit/c.jpg"], {"pit/b.xml": voc_xml(PIT)})
    assert read(tmp_path) == {"good/a.jpg": [], "pit/b.jpg": [PIT]}


@pytest.mark.parametrize(
    "layout", ["cam{n}/{c}", "{c}/Camera {n}", "2024-05-0{n}/train/{c}/images", "line{n}/cam1/{c}"]
)
@pytest.mark.parametrize("classes", [("dent", "good"), ("dent", "pit")])
def test_cameras_and_days_are_not_classes(tmp_path, layout, classes):
    write(tmp_path, [f"{layout.format(n=n, c=c)}/1.jpg" for n in (1, 2) for c in classes])
    assert load_dataset(tmp_path).counts() == dict.fromkeys(classes, 2)


@pytest.mark.parametrize("inner", [("train/good", "test/dent"), ("NoDefects", "Defects")])
def test_several_products_are_refused_unless_told(tmp_path, inner):
    write(tmp_path, [f"{product}/{folder}/1.jpg" for product in ("nut", "bolt") for folder in inner])
    with pytest.raises(BlemishError, match="bolt, nut"):
        load_dataset(tmp_path)
    assert list(load_dataset(tmp_path, format="folders").counts().values()) == [2, 2]


def test_numbered_test_classes_are_not_both_taken_for_defects(tmp_path):
    write(tmp_path, ["train/good/1.jpg", "test/0/1.jpg", "test/1/1.jpg"])
    dataset = load_dataset(tmp_path)
    with pytest.raises(BlemishError, match="0=good"):
        training_task_for(dataset, None).prepare(dataset, None)


def test_names_of_the_good_class():
    good = ["OK", "MT_Free", "NoDefects", "NODefect_images", "non-defective", "defect_free", "0_good", "ok_front"]
    assert all(map(sounds_good, good))
    assert not any(map(sounds_good, ["NOK", "not_ok", "no good", "abnormal", "Defects", "free_edge", "no_cap", "0"]))


@pytest.mark.parametrize(
    "table",
    [
        "image,label,x,y,w,h\na.jpg,pit,24,16,24,32\nb.jpg,good,,,,",
        "image;class;x1;y1;x2;y2\na.jpg;pit;24,0;16;48;48\na.jpg;pit;24,0;16;48;48",
        "image,label,xmin,ymin,xmax,ymax\na.jpg,pit,0.25,0.25,0.5,0.75",
        "image,label,x_center,y_center,width,height\na.jpg,pit,0.375,0.5,0.25,0.5",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,192,128,pit,48,32,96,96",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,24,32,pit,24,16,48,48",
        "image label left top width height\na.jpg  pit  24 16 24 32",
    ],
)
def test_tables_of_boxes(tmp_path, table):
    assert read(write(tmp_path, ["a.jpg", "b.jpg"], {"t.csv": table})) == {"a.jpg": [PIT], "b.jpg": []}


@pytest.mark.parametrize("table", ["pit, good\na.jpg, 1, 0\nb.jpg, 0, 1", "dent,pit\na.jpg,0,1\nb.jpg,0,0"])
def test_a_column_for_each_class(tmp_path, table):
    assert read(write(tmp_path, ["a.jpg", "b.jpg"], {"t.csv": f"file,{table}"})) == {"a.jpg": "pit", "b.jpg": "good"}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"t.csv": "image,label,x,y,w,h\na.jpg,pit,0.4,0.4,0.2,0.2"}, "corner or its centre"),
        ({"t.csv": 'image,label,bbox\na.jpg,pit,"[1,2,3,4]"'}, "a box needs"),
        ({"t.csv": "image,dent,pit\na.jpg,1,1"}, "several labels"),
        ({"a.txt": "0 0.5 0.5 0.2 0.2", "classes.txt": "pit", "data.yaml": ""}, "data.yaml.*empty"),
        ({"t.csv": "image,label\na.jpg,Трещина".encode("cp1251")}, "UTF-8"),
        ({"t.csv": "image,label\na.jpg,Stöße".encode("cp1252")}, "UTF-8"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, files, cause):
    with pytest.raises(BlemishError, match=cause):
        load_dataset(write(tmp_path, ["a.jpg"], files))


def test_coco_boxes_that_can_only_be_corners(tmp_path):
    corners = [[60, 10, 90, 20], [70, 40, 80, 60], [50, 5, 96, 9]]
    document = {
        "images": [{"id": 0, "file_name": "a.jpg", "width": 96, "height": 64}],
        "categories": [{"id": 0, "name": "pit"}],
        "annotations": [{"image_id": 0, "category_id": 0, "bbox": box} for box in corners],
    }
    write(tmp_path, ["a.jpg"], {"all.json": json.dumps(document)})
    assert read(tmp_path) == {"a.jpg": [("pit", *box) for box in corners]}


@pytest.mark.parametrize(
    "files",
    [{"data.yaml": "# to do"}, {"data.yaml": "train: images/old\nval: images/nwe"}, {"train.txt": "a", "val.txt": ""}],
)
def test_a_split_is_never_lost_silently(tmp_path, files):
    labels = {f"labels/{name}.txt": "0 0.375 0.5 0.25 0.5" for name in ("old/a", "new/b")}
    write(tmp_path, ["images/old/a.jpg", "images/new/b.jpg"], {**labels, "labels/classes.txt": "pit", **files})
    with pytest.raises(BlemishError, match=list(files)[-1]):
        load_dataset(tmp_path)


def test_a_data_yaml_without_names_keeps_its_splits(tmp_path):
    files = {f"labels/{name}.txt": "0 0.375 0.5 0.25 0.5" for name in ("old/a", "new/b")}
    files |= {"data.yaml": "train: images/old\nval: images/new", "classes.txt": "pit"}
    dataset = load_dataset(write(tmp_path, ["images/old/a.jpg", "images/new/b.jpg"], files))
    assert [(sample.split, sample.labels) for sample in dataset.samples] == [("val", ["pit"]), ("train", ["pit"])]


@pytest.mark.parametrize(("encoding", "label"), [("GBK", "凹坑"), ("Shift_JIS", "キズ"), ("windows-1251", "Скол")])
def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path, encoding, label):
    text = f'<?xml version="1.0" encoding="{encoding}"?>{voc_xml((label, 1, 1, 5, 5))}'
    assert load_dataset(write(tmp_path, ["a.jpg"], {"a.xml": text.encode(encoding)})).classes == (label,)


@pytest.mark.parametrize(
    ("size", "corners"),
    [((192, 128), (48, 32, 96, 96)), ((48, 32), (12, 8, 24, 24)), ((960, 64), (240, 16, 480, 48)), ((30, 20), PIT[1:])],
)
def test_boxes_follow_a_resize_but_not_a_size_that_cannot_hold_them(tmp_path, size, corners):
    assert read(write(tmp_path, ["a.jpg"], {"a.xml": voc_xml(("pit", *corners), size=size)})) == {"a.jpg": [PIT]}


def test_an_image_with_several_pages_is_left_out(tmp_path):
    put(tmp_path / "pit/two.tif", surface(7), save_all=True, append_images=[Image.fromarray(surface(8))])
    dataset = scan_dataset(write(tmp_path, SORTED))
    assert (len(dataset.samples), [(p.kind, p.file) for p in dataset.problems]) == (
        4,
        [("several-pages", "pit/two.tif")],
    )


def test_the_task_can_be_overruled_where_that_is_well_defined(tmp_path):
    write(tmp_path / "boxes", ["a.jpg", "b.jpg"], {"a.xml": voc_xml(PIT, ("pit", 1, 1, 5, 5))})
    assert read(tmp_path / "boxes", task="classify") == {"a.jpg": "pit", "b.jpg": "good"}
    put(tmp_path / "boxes/b.xml", voc_xml(PIT, ("dent", 1, 1, 5, 5)))
    write(tmp_path / "sorted", SORTED)
    for folder, options, cause in [
        ("boxes", {"task": "classify"}, "b.jpg has boxes of dent and pit"),
        ("sorted", {"task": "detect"}, "needs boxes or masks"),
        ("sorted", {"task": "outline"}, "classify, detect"),
        ("sorted", {"task": "segment"}, "needs masks or polygons"),
        ("sorted", {"format": "pascal"}, "folders, masks, voc"),
        ("sorted", {"format": "masks"}, "No labels in the format masks"),
    ]:
        with pytest.raises(BlemishError, match=cause):
            load_dataset(tmp_path / folder, **options)


def studio_export(kind, answers):
    """`answers` has each image's regions, or a choice, or None if nobody annotated it."""
    size, tasks = {"original_width": 96, "original_height": 64}, []
    for index, (image, answer) in enumerate(answers.items(), 1):
        values = [{"choices": [answer]}] if isinstance(answer, str) else answer
        if kind == "json":
            works = [] if values is None else [{"result": [{**size, "value": value} for value in values]}]
            tasks.append({"id": index, "annotations": works, "data": {"image": image}})
        else:
            short = answer if isinstance(answer, str) else [value | size for value in answer or ()]
            tasks.append(
                {"image": image, "id": index, "tag": short, "annotation_id": None if values is None else index}
            )
    if kind != "csv":
        return {"project.json": json.dumps(tasks)}
    text = io.StringIO()
    table = csv.DictWriter(text, list(tasks[0]))
    table.writeheader()
    table.writerows(
        {key: (json.dumps(v) if v else "") if isinstance(v, list) else v for key, v in task.items()} for task in tasks
    )
    return {"project.csv": text.getvalue()}


@pytest.mark.parametrize("kind", ["json", "json-min", "csv"])
def test_label_studio_regions_and_choices(tmp_path, kind):
    regions = [
        {"x": 25, "y": 25, "width": 25, "height": 50, "rotation": 0, "rectanglelabels": ["pit"]},
        {"x": 50, "y": 25, "width": 25, "height": 50, "rotation": 90, "rectanglelabels": ["turned"]},
        {"points": [[25, 25], [50, 50], [30, 75]], "polygonlabels": ["outline"]},
    ]
    names = ["/data/upload/3/0a1b2c3d-a_1.jpg", "/data/local-files/?d=line%201/b.jpg", "s3://shots/c.jpg"]
    images = ["a 1.jpg", "b.jpg", "c.jpg"]
    write(tmp_path / "boxes", images, studio_export(kind, dict(zip(names, [regions, [], None], strict=True))))
    assert read(tmp_path / "boxes") == {
        "a 1.jpg": [PIT, ("turned", 16, 16, 48, 40), ("outline", *PIT[1:])],
        "b.jpg": [],
    }
    write(tmp_path / "choices", images, studio_export(kind, dict(zip(names, ["pit", "good", None], strict=True))))
    assert read(tmp_path / "choices") == {"a 1.jpg": "pit", "b.jpg": "good"}


def test_label_studio_yolo_with_hashed_names(tmp_path):
    files = {
        "labels/99aabbcc__0a1b2c3d-a.txt": "0 0.375 0.5 0.25 0.5",
        "classes.txt": "pit",
        "notes.json": '{"categories": [{"id": 0, "name": "pit"}], "info": {}}',
    }
    assert read(write(tmp_path, ["images/a.jpg"], files)) == {"images/a.jpg": [PIT]}


def test_label_studio_coco_of_a_photo_with_an_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    put(tmp_path / "images/a.jpg", surface(), exif=exif)
    objects = [
        {"bbox": [16, 24, 16, 48], "segmentation": []},
        {"bbox": [24, 16, 24, 32], "segmentation": [[24, 16, 48, 16, 48, 48]]},
    ]
    document = {
        "images": [{"id": 0, "file_name": "images/a.jpg", "width": 96, "height": 64}],
        "categories": [{"id": 0, "name": "pit"}, {"id": 1, "name": "dent"}],
        "annotations": [{"image_id": 0, "category_id": index, **item} for index, item in enumerate(objects)],
        "info": {"contributor": "Label Studio"},
    }
    put(tmp_path / "result.json", json.dumps(document))
    assert read(tmp_path) == {"images/a.jpg": [("pit", 16, 24, 32, 72), ("dent", 16, 24, 32, 72)]}


@pytest.mark.parametrize("marks", [",.", ".,", " ,", "'.", "_.", "_,"])
def test_numbers_in_any_convention(marks):
    values = np.random.default_rng(0).uniform(-1, 1, 50) * np.logspace(0, 7, 50)
    cells = [f"{value:,.2f}".translate(str.maketrans(",.", marks)).replace("_", "") for value in values]
    mark = decimal_mark(cells)
    assert [number(cell, "it", mark) for cell in cells] == pytest.approx(values, abs=0.006)
    with pytest.raises(BrokenFileError, match="thousands or decimals"):
        decimal_mark(["1,250", "17"])

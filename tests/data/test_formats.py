import base64
import json

import numpy as np
import pytest
import yaml
from conftest import put, snapshot, surface, voc_xml
from PIL import ExifTags, Image
from pycocotools.coco import COCO

import blemish
from blemish import BlemishError
from blemish.core.images import read_image
from blemish.data import documents
from blemish.data.groups import grouped
from blemish.data.loading import load_dataset, scan_dataset

BOXES = [("Riß", 12, 8, 48, 40), ("pit", 60, 16, 72, 24)]


def found(folder):
    """Rounded boxes by file name."""
    samples = load_dataset(folder).samples
    return {s.name: [(shape.label, *(round(v, 3) for v in shape.corners)) for shape in s.shapes] for s in samples}


def kinds(folder):
    return sorted((problem.kind, problem.file) for problem in scan_dataset(folder).problems)


def labelme(*shapes, **fields):
    drawings = [
        {"label": label, "points": points, **({"shape_type": kind} if kind else {})} for label, kind, points in shapes
    ]
    return json.dumps({"shapes": drawings, "imagePath": "a.jpg", **fields}, ensure_ascii=False)


def coco(images, categories, *objects):
    return json.dumps(
        {
            "images": [{"id": key, "file_name": name} for key, name in images.items()],
            "categories": [{"id": key, "name": name} for key, name in categories.items()],
            "annotations": [{"image_id": image, "category_id": label, "bbox": box} for image, label, box in objects],
        },
        ensure_ascii=False,
    )


YOLO_ROWS = "0 0.3125 0.375 0.375 0.5\n1 0.6875 0.3125 0.125 0.125\n"
# The same two boxes in a.jpg, in every format.
FORMATS = {
    "voc": {"a.xml": voc_xml(*BOXES)},
    "labelme": {"a.json": labelme(*((name, "rectangle", [[x0, y0], [x1, y1]]) for name, x0, y0, x1, y1 in BOXES))},
    "coco": {"all.json": coco({7: "a.jpg"}, {0: "Riß", 5: "pit"}, (7, 0, [12, 8, 36, 32]), (7, 5, [60, 16, 12, 8]))},
    "cvat": {
        "annotations.xml": '<?xml version="1.0" encoding="utf-8"?>\n<annotations><image name="a.jpg">\n'
        '<box label="Riß" xtl="12" ytl="8" xbr="48" ybr="40"/>\n<ellipse label="pit" cx="66" cy="20" rx="6" ry="4"/>'
        "</image></annotations>"
    },
    "yolo": {"a.txt": YOLO_ROWS, "data.yaml": "nc: 2\nnames:\n  0: Riß\n  1: pit\n"},
    "darknet": {"a.txt": YOLO_ROWS, "obj.names": "Riß\npit\n"},
    "csv": {"labels.csv": "filename,class,xmin,ymin,xmax,ymax\na.jpg,Riß,12,8,48,40\na.jpg,pit,60,16,72,24\n"},
}


def write_set(folder, files, encode=str.encode):
    put(folder / "a.jpg", surface())
    for name, text in files.items():
        put(folder / name, encode(text))


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_every_format_reads_the_same_however_it_was_saved(tmp_path, name, encoding):
    write_set(tmp_path, FORMATS[name], lambda text: (text + "\n\n").replace("\n", "\r\n").encode(encoding))
    assert found(tmp_path) == {"a.jpg": BOXES}
    assert load_dataset(tmp_path).format == name.replace("darknet", "yolo")


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
@pytest.mark.parametrize("label", ["裂缝", "脏点", "角位漏底", "不导电"])
def test_chinese_class_names(tmp_path, name, encoding, label):
    write_set(tmp_path, FORMATS[name], lambda text: text.replace("Riß", label).encode(encoding))
    assert set(load_dataset(tmp_path).classes) == {label, "pit"}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("label", ["Einschlüsse", "piqûre", "dépôt", "Lunker groß", "corrosión", "Öl"])
def test_european_class_names(tmp_path, encoding, label):
    write_set(tmp_path, FORMATS["voc"], lambda text: text.replace("Riß", label).encode(encoding))
    assert set(load_dataset(tmp_path).classes) == {label, "pit"}


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_damaged_label_files_only_ever_give_problems(tmp_path, name):
    rng, broken = np.random.default_rng(0), 0
    scraps = [b"", b"-", b"nan", b"1e999", b'"', b"<", b"[", b"null", b"\xff", b"\0", b"\n", b",", b"&x;", b"9" * 400]

    def damage(text):
        data = text.encode()
        start = rng.integers(len(data))
        return data[:start] + scraps[rng.integers(len(scraps))] + data[start + rng.choice([0, 1, 3, 999]) :]

    for _ in range(120):
        write_set(tmp_path, FORMATS[name], damage)
        dataset = scan_dataset(tmp_path)
        broken += bool(dataset.problems)
        for shape in (shape for sample in dataset.samples for shape in sample.shapes):
            assert 0 <= shape.x0 < shape.x1 <= 96 and 0 <= shape.y0 < shape.y1 <= 64
    assert broken > 20


def test_voc_as_it_is_really_saved(tmp_path):
    put(tmp_path / "JPEGImages" / "a b 图.JPG", surface(), format="PNG")
    put(
        tmp_path / "Annotations" / "a b 图.XML",
        voc_xml(("pit", 48.5, "40,25", 12, 8), size=(0, 0), filename="other.jpg"),
    )
    for litter in ("JPEGImages/Thumbs.db", "JPEGImages/._x.jpg", "__MACOSX/Annotations/x.xml"):
        put(tmp_path / litter, b"\0\1")
    assert found(tmp_path) == {"JPEGImages/a b 图.JPG": [("pit", 12, 8, 48.5, 40.25)]}
    assert kinds(tmp_path) == []


def test_boxes_are_clipped_or_dropped_but_never_filtered_by_shape(tmp_path):
    put(tmp_path / "a.png", np.zeros((2100, 100), np.uint8))
    boxes = [("crack", 5, 50, 25, 2050), ("pinhole", 1, 1, 5, 5), ("crack", -9, 10, 120, 20), ("crack", 7, 7, 7, 30)]
    put(tmp_path / "a.xml", voc_xml(*boxes, size=(100, 2100)))
    assert found(tmp_path) == {"a.png": [*boxes[:2], ("crack", 0, 10, 100, 20)]}
    assert kinds(tmp_path) == [("clipped-box", "a.xml"), ("empty-box", "a.xml")]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("drawn_upright", [False, True])
def test_boxes_follow_an_exif_rotation(tmp_path, orientation, drawn_upright):
    pixels, exif = np.zeros((64, 96), np.uint8), Image.Exif()
    pixels[8:24, 16:56], exif[ExifTags.Base.Orientation] = 255, orientation
    path = put(tmp_path / "a.jpg", pixels, exif=exif)
    rows, columns = np.nonzero(read_image(path).pixels[..., 0] > 128)
    upright = ("pit", columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    put(tmp_path / "a.xml", voc_xml(upright, size=(64, 96)) if drawn_upright else voc_xml(("pit", 16, 8, 56, 24)))
    assert found(tmp_path) == {"a.jpg": [upright]}


@pytest.mark.parametrize(
    "row",
    [
        "0,0.5,0.5,0.5,0.25",
        "0, 0.5, 0.5, 0.5, 0.25",
        "0 0,5 0,5 0,5 0,25",
        "0.0\t0.5\t0.5\t0.5\t0.25 0.9",
        "0 0.25 0.375 0.75 0.5 0.5 0.625",
    ],
)
def test_yolo_rows_with_commas_or_polygons(tmp_path, row):
    write_set(tmp_path, {"a.txt": row, "b.txt": "", "classes.txt": "no"})
    put(tmp_path / "b.jpg", surface(1))
    put(tmp_path / "c.jpg", surface(2))
    assert found(tmp_path) == {"a.jpg": [("no", 24, 24, 72, 40)], "b.jpg": [], "c.jpg": []}
    assert kinds(tmp_path) == [("no-label-file", "c.jpg")]


@pytest.mark.parametrize("val", ["val", "valid", "Validation"])
@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}"])
def test_namesakes_in_two_splits_keep_their_own_labels(tmp_path, val, layout):
    put(tmp_path / "data.yaml", "names: [no, 01]")
    for index, split in enumerate(("train", val)):
        put(tmp_path / layout.format(kind="images", split=split) / "1.jpg", surface(index))
        put(tmp_path / layout.format(kind="labels", split=split) / "1.txt", f"{index} 0.5 0.5 0.2 0.2")
    assert [(sample.split, sample.labels) for sample in load_dataset(tmp_path).samples] == [
        ("train", ["no"]),
        ("val", ["01"]),
    ]


def test_splits_from_lists_and_from_data_yaml(tmp_path):
    for name in "abc":
        put(tmp_path / "voc" / "JPEGImages" / f"{name}.jpg", surface())
        put(tmp_path / "voc" / "Annotations" / f"{name}.xml", voc_xml(BOXES[1]))
        put(tmp_path / "yolo" / "images" / f"line-{name}" / "1.jpg", surface())
        put(tmp_path / "yolo" / "labels" / f"line-{name}" / "1.txt", "0 0.5 0.5 0.2 0.2")
    for split, names in {"train": "a", "trainval": "a\nb", "val": "b\r\n", "test": "c"}.items():
        put(tmp_path / "voc" / "ImageSets" / "Main" / f"{split}.txt", names)
    put(
        tmp_path / "yolo" / "data.yaml",
        "train: ../images/line-a\nval: [images\\line-b]\ntest: images/line-c\nnames: [pit]",
    )
    for folder in ("voc", "yolo"):
        assert [sample.split for sample in load_dataset(tmp_path / folder).samples] == ["train", "val", "test"]


@pytest.mark.parametrize(
    "places",
    [
        "train: autosplit_train.txt\nval: autosplit_val.txt",
        "train: /home/ann/set/images/old\nval: D:\\work\\set\\images\\new\ntest: ../test/images",
        "train: set/images/old\nval: ./images/new/",
    ],
)
def test_data_yaml_splits_hold_images_without_label_files_too(tmp_path, places):
    folder = tmp_path / "set"
    for name in ("old/a", "new/b", "new/c"):
        put(folder / "images" / f"{name}.jpg", surface())
    for name in ("old/a", "new/b"):
        put(folder / "labels" / f"{name}.txt", "0 0.5 0.5 0.2 0.2")
    put(folder / "autosplit_train.txt", "./images/old/a.jpg\n")
    put(folder / "autosplit_val.txt", "./images/new/b.jpg\n./images/new/c.jpg\n")
    put(folder / "data.yaml", f"{places}\nnames: [pit]")
    put(folder / "cluster.yaml", "namespace: line3")
    assert [(s.path.stem, s.split) for s in load_dataset(folder).samples] == [
        ("b", "val"),
        ("c", "val"),
        ("a", "train"),
    ]


def test_yolo_keypoints_are_not_a_polygon(tmp_path):
    settings = "names: [pit]\nkpt_shape: [2, 3]"
    write_set(tmp_path, {"a.txt": "0 0.5 0.5 0.5 0.25 0.4 0.4 2 0 0 0", "data.yaml": settings})
    assert found(tmp_path) == {"a.jpg": [("pit", 24, 24, 72, 40)]}


def test_a_written_data_yaml_always_has_train_and_val(tmp_path):
    for split in ("train", "test"):
        write_set(tmp_path / "set" / split, FORMATS["voc"])
    blemish.convert(tmp_path / "set", "yolo", tmp_path / "out")
    settings = yaml.safe_load((tmp_path / "out" / "data.yaml").read_bytes())
    assert [settings[split] for split in ("train", "val", "test")] == ["train/images", "train/images", "test/images"]
    assert {sample.split for sample in load_dataset(tmp_path / "out").samples} == {"train", "test"}


def test_names_as_they_stand_in_a_url(tmp_path):
    put(tmp_path / "images" / "pièce 1.jpg", surface())
    put(tmp_path / "labels" / "pi%C3%A8ce%201.txt", YOLO_ROWS)
    put(tmp_path / "classes.txt", "Riß\npit")
    assert found(tmp_path) == {"images/pièce 1.jpg": BOXES}


def test_utf8_with_many_accents_is_not_taken_for_gbk(tmp_path):
    write_set(tmp_path, {"a.txt": YOLO_ROWS, "classes.txt": "Dépôt Brûlé-Gâté\npit"})
    assert set(load_dataset(tmp_path).classes) == {"Dépôt Brûlé-Gâté", "pit"}


def test_groups_join_across_spellings_and_repeated_rows(tmp_path):
    write_set(tmp_path, {"groups.csv": "image,group\na.jpg,Coil 1\nb.jpg,coil\xa01\nb.jpg,7\nc.jpg,7\nd.jpg,8"})
    for index, name in enumerate("bcd", 1):
        put(tmp_path / f"{name}.jpg", surface(index))
    assert [s.group for s in grouped(load_dataset(tmp_path, good="good"), ()).samples] == [*["Coil 1"] * 3, "8"]


def test_an_unlabelled_test_split_is_not_taken_for_good_images(tmp_path):
    write_set(tmp_path / "train", FORMATS["voc"])
    put(tmp_path / "test" / "b.jpg", surface(1))
    assert list(found(tmp_path)) == ["train/a.jpg"]
    assert kinds(tmp_path) == [("unlabelled", "test/b.jpg")]


@pytest.mark.parametrize(
    ("images", "labels"), [("{}", "{}/_annotations.coco.json"), ("{}2017", "annotations/instances_{}2017.json")]
)
def test_coco_classes_are_matched_by_name(tmp_path, images, labels):
    for split, categories in {"train": {0: "crack", 1: "pit"}, "valid": {1: "crack", 9: "pit"}}.items():
        put(tmp_path / images.format(split) / "a.jpg", surface())
        put(tmp_path / labels.format(split), coco({0: "a.jpg"}, categories, (0, 1, [1, 2, 3, 4])))
    assert [(s.split, s.labels) for s in load_dataset(tmp_path).samples] == [("train", ["pit"]), ("val", ["crack"])]


def test_labelme_shapes(tmp_path):
    put(tmp_path / "images" / "b.jpg", surface())
    shapes = {
        ("a", "rectangle", ((48, 8), (12, 40))): (12, 8, 48, 40),
        ("b", "polygon", ((5, 9), (30, 2), (20, 50))): (5, 2, 30, 50),
        ("c", "line", ((10, 20), (70, 20))): (10, 18, 70, 22),
        ("d", "circle", ((40, 30), (43, 34))): (35, 25, 45, 35),
        ("m", "mask", ((7, 9), (7, 30))): (7, 9, 8, 31),
        ("e", None, ((5, 9), (30, 2), (20, 50))): (5, 2, 30, 50),
    }
    put(tmp_path / "json" / "renamed.json", labelme(*shapes, imagePath="..\\images\\b.jpg"))
    assert found(tmp_path) == {"images/b.jpg": [(shape[0], *box) for shape, box in shapes.items()]}


def test_labelme_with_the_image_only_inside(tmp_path):
    content = put(tmp_path / "elsewhere.png", surface()).read_bytes()
    put(
        tmp_path / "set" / "a.json",
        labelme(("pit", "rectangle", [[1, 2], [8, 9]]), imageData=base64.b64encode(content).decode()),
    )
    assert load_dataset(tmp_path / "set").samples[0].content() == content
    blemish.convert(tmp_path / "set", "voc", tmp_path / "out")
    assert found(tmp_path / "out") == {"images/a.png": [("pit", 1, 2, 8, 9)]}


def test_labelme_flags_are_classes_unless_there_are_boxes(tmp_path):
    write_set(tmp_path, {"a.json": labelme(flags={"pit": True, "good": False})})
    assert [sample.label for sample in load_dataset(tmp_path).samples] == ["pit"]
    put(tmp_path / "b.jpg", surface(1))
    put(tmp_path / "b.json", labelme(("dent", "rectangle", [[1, 2], [8, 9]]), flags={"checked": True}))
    assert [sample.labels for sample in load_dataset(tmp_path).samples] == [[], ["dent"]]


def test_cvats_rotation_in_voc_and_coco(tmp_path):
    turn = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes></object>"
    write_set(tmp_path / "voc", {"a.xml": voc_xml(("a", 30, 25, 70, 35)).replace("</object>", turn)})
    assert found(tmp_path / "voc") == {"a.jpg": [("a", 45, 10, 55, 50)]}
    document = json.loads(coco({1: "a.jpg"}, {1: "a"}, *[(1, 1, [30, 25, 40, 10])] * 2))
    for item, outline in zip(document["annotations"], ([], {"counts": [], "size": [64, 96]}), strict=True):
        item.update(attributes={"rotation": 90.0}, segmentation=outline, iscrowd=int(bool(outline)))
    write_set(tmp_path / "coco", {"all.json": json.dumps(document)})
    assert found(tmp_path / "coco") == {"a.jpg": [("a", 45, 10, 55, 50), ("a", 30, 25, 70, 35)]}


def test_a_cvat_project_with_one_name_in_two_subsets(tmp_path):
    images = ""
    for subset in ("Test", "Train"):
        put(tmp_path / "images" / subset / "1.jpg", surface())
        images += f'<image name="1.jpg" subset="{subset}"><tag label="in {subset}"/></image>'
    put(tmp_path / "annotations.xml", f"<annotations>{images}</annotations>")
    assert [(s.split, s.label) for s in load_dataset(tmp_path).samples] == [("test", "in Test"), ("train", "in Train")]


def test_cvat_rotated_boxes_masks_and_lines(tmp_path):
    shapes = (
        '<box label="a" xtl="30" ytl="25" xbr="70" ybr="35" rotation="90"/>'
        '<mask label="b" left="2" top="3" width="4" height="5"/>'
        '<polyline label="c" points="10,20;70,20"/>'
    )
    write_set(
        tmp_path,
        {"annotations.xml": f'<annotations><image name="x/a.jpg" subset="Test">{shapes}</image></annotations>'},
    )
    assert found(tmp_path) == {"a.jpg": [("a", 45, 10, 55, 50), ("b", 2, 3, 6, 8), ("c", 10, 18, 70, 22)]}
    assert load_dataset(tmp_path).samples[0].split == "test"


@pytest.mark.parametrize(
    "table",
    [
        "image,label\na.jpg,pit\nsub/b.jpg,good\n",
        "Line 3, week 12\n\nLabel;File Name;note\npit;a.jpg;1,5\n;;\n good ;sub\\b.jpg;\n",
        'sep=\t\nimage\tclass\n"A.JPG"\tpit\nC:\\photos\\sub\\b.jpg\tgood',
        "id,label\na,pit\nb,good",
        "a.jpg,pit\nsub/b.jpg,good\n",
    ],
)
def test_a_table_of_labels_as_spreadsheets_save_it(tmp_path, table):
    write_set(tmp_path, {"labels.csv": table})
    put(tmp_path / "sub" / "b.jpg", surface(1))
    assert [(sample.name, sample.label) for sample in load_dataset(tmp_path).samples] == [
        ("a.jpg", "pit"),
        ("sub/b.jpg", "good"),
    ]


@pytest.mark.parametrize("layout", ["train/{}", "{}/train", "photos/train/{}/monday"])
def test_class_folders_and_their_spellings(tmp_path, layout):
    for index, name in enumerate(["crack", "crack", "Crack", "crack ", "good"]):
        put(tmp_path / layout.format(name) / f"{index}.jpg", surface(index))
    put(tmp_path / "predictions.csv", "image,verdict,label\n0.jpg,fail,pit\n")
    put(tmp_path / "legend.csv", "id,label\n71,crack\n72,good\n")
    dataset = load_dataset(tmp_path)
    assert (dataset.counts(), dataset.samples[0].split) == ({"crack": 4, "good": 1}, "train")
    assert kinds(tmp_path) == [("class-spelling", "")]


def test_one_scale_for_a_sets_deep_images(tmp_path):
    put(tmp_path / "dim" / "a.png", np.full((8, 8), 200, np.uint16))
    put(tmp_path / "lit" / "a.png", np.full((8, 8), 4000, np.uint16))
    assert (load_dataset(tmp_path).bit_depth, load_dataset(tmp_path, 16).bit_depth) == (12, 16)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.xml": voc_xml(*BOXES)[:-30]}, "a.xml: not valid XML"),
        ({"a.xml": ""}, "a.xml"),
        ({"a.xml": voc_xml(("pit", 1, "top", 5, 5))}, "'top', not a number"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY e "pit">]>' + voc_xml(("&e;", 1, 1, 5, 5))}, "entities"),
        ({"a.xml": "<annotation>" + "<a>" * 100_000}, "nested"),
        ({"a.json": '{"shapes": [], "x": ' + "[" * 200_000}, "nested"),
        ({"a.txt": YOLO_ROWS, "data.yaml": "names: " + "[" * 5000}, "nested"),
        ({"a.txt": YOLO_ROWS, "classes.txt": "pit"}, "line 2 has class 1"),
        ({"a.txt": "0 30 24 36 32"}, "in pixels"),
        ({"labels.csv": "image,label\na.jpg,pit\na.jpg,good"}, "several labels"),
        ({"labels.csv": "image,label,split\na.jpg,pit,train\nb.jpg,pit,tset"}, "split 'tset'"),
        ({"labels.csv": "image,label,x1,y1,x2\na.jpg,pit,1,1,5"}, "a box needs the columns"),
        ({"labels.csv": "image,label,xmin,ymin,xmax,ymax\na.jpg,,1,1,5,5"}, "no class name"),
        ({"labels.csv": 'image,label,xmin,ymin,xmax,ymax\na.jpg,pit,9,1,"1,060",5'}, "'1,060' may mark thousands"),
        ({"all.json": coco({1: "a.jpg"}, {1: "pit"}, (1, 2, [1, 1, 5, 5]))}, "category 2"),
    ],
)
def test_a_broken_label_file_is_named_with_its_cause(tmp_path, files, cause):
    write_set(tmp_path, files)
    with pytest.raises(BlemishError, match=cause):
        load_dataset(tmp_path)


def test_a_label_file_past_the_size_limit_is_not_read(tmp_path):
    write_set(tmp_path, FORMATS["voc"])
    with (tmp_path / "a.xml").open("ab") as file:
        file.truncate(documents.MAX_DOCUMENT_BYTES + 1)
    with pytest.raises(BlemishError, match="limit of 512 MiB"):
        load_dataset(tmp_path)


def test_no_path_in_a_label_file_leads_outside(tmp_path):
    outside = put(tmp_path / "outside.jpg", surface(5))
    write_set(tmp_path / "set", {"all.json": coco({1: "a.jpg", 2: "../outside.jpg", 3: str(outside)}, {1: "pit"})})
    assert list(found(tmp_path / "set")) == ["a.jpg"]
    assert kinds(tmp_path / "set") == [("missing-image", "all.json")] * 2


@pytest.mark.parametrize("target", ["voc", "coco", "yolo", "labelme"])
@pytest.mark.parametrize("splits", [("train", "val", "test"), ("x", "y", "z")])
def test_boxes_splits_and_groups_survive_conversion(tmp_path, target, splits):
    rng, source = np.random.default_rng(0), tmp_path / "source"
    for index in range(9):
        corners = rng.uniform(0, 30, (index % 4, 4)).round(2) + np.array((0, 0, 31, 31))
        stem = source / splits[index % 3] / ["classes", "图 1", "v1.2"][index // 3]
        put(stem.with_name(f"{stem.name}.jpg"), surface(index))
        put(
            stem.with_name(f"{stem.name}.xml"),
            voc_xml(*((["no", "a &amp; b: 裂"][i % 2], *c) for i, c in enumerate(corners))),
        )
    put(source / "groups.csv", f"image,group\n{splits[0]}/v1.2.jpg,=1\n{splits[0]}/classes.jpg,=1\n")
    before = snapshot(source)
    blemish.convert(source, target, tmp_path / "out")

    def essence(folder):
        samples = grouped(load_dataset(folder), ()).samples
        return {
            s.digest: (s.split, s.group == "=1", [(b.label, *np.round(b.corners, 3)) for b in s.shapes])
            for s in samples
        }

    assert essence(tmp_path / "out") == essence(source)
    assert (load_dataset(tmp_path / "out").format, kinds(tmp_path / "out"), snapshot(source)) == (target, [], before)
    if target == "coco":
        assert sum(len(COCO(path).anns) for path in (tmp_path / "out").rglob("*.json")) == 12
    with pytest.raises(BlemishError, match="not empty"):
        blemish.convert(source, target, tmp_path / "out")

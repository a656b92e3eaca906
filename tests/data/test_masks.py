import cv2
import numpy as np
import pytest
from conftest import put, surface, voc_xml
from PIL import Image

from blemish import BlemishError
from blemish.data.loading import load_dataset, scan_dataset

BOX = (16, 8, 48, 32)


def mask(*boxes, value=255, channels=()):
    pixels = np.zeros((64, 96, *channels), np.uint8)
    for x0, y0, x1, y1 in boxes:
        pixels[y0:y1, x0:x1] = value
    return pixels


def boxes(folder, **options):
    return {s.name: [(b.label, *b.corners) for b in s.shapes] for s in load_dataset(folder, **options).samples}


def kinds(folder):
    return sorted((problem.kind, problem.file) for problem in scan_dataset(folder).problems)


@pytest.mark.parametrize(
    ("photo", "its_mask"),
    [
        ("{}.jpg", "{}.png"),
        ("p{}.png", "p{}_mask.png"),
        ("{}/image.png", "{}/mask.png"),
        ("p{}.png", "p{}_m.png"),
        ("Part{}.jpg", "Part{}_label.bmp"),
        ("images/{}.png", "drawn by hand/{}.png"),
        ("images/img_{}.png", "Mask_images/mask_{}.png"),
        ("train_img/{}.jpg", "train_lab/{}.png"),
        ("x/A_D_{}.bmp", "x/GroundThruth/A_GT_{}.bmp"),
        ("images/{}.jpg", "annotations/{}_gt.tif"),
    ],
)
def test_masks_are_found_wherever_they_are_kept(tmp_path, photo, its_mask):
    for index in range(4):
        put(tmp_path / photo.format(index), surface(index))
        put(tmp_path / its_mask.format(index), mask((index, 8, 48, 32)))
    assert boxes(tmp_path) == {photo.format(index): [("defect", index, 8, 48, 32)] for index in range(4)}
    assert kinds(tmp_path) == []


def palette(pixels):
    image = Image.fromarray(pixels // 255)
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


SAVED_AS = {
    "ones.png": lambda pixels: Image.fromarray(pixels // 255),
    "bits.bmp": lambda pixels: Image.fromarray(pixels > 0),
    "deep.png": lambda pixels: Image.fromarray(pixels.astype(np.uint16) * 257),
    "inverted.png": lambda pixels: Image.fromarray(~pixels),
    "palette.png": palette,
    "red.png": lambda pixels: Image.fromarray(np.dstack([pixels, 0 * pixels, 0 * pixels])),
    "alpha.png": lambda pixels: Image.fromarray(np.dstack([0 * pixels] * 3 + [pixels])),
    "smooth.png": lambda pixels: Image.fromarray(cv2.GaussianBlur(pixels, (5, 5), 0)),
    "noisy.jpg": Image.fromarray,
    "red.jpg": lambda pixels: Image.fromarray(np.dstack([pixels, 0 * pixels, 0 * pixels])),
    "half.png": lambda pixels: Image.fromarray(pixels[::2, ::2]),
}


@pytest.mark.parametrize("kind", SAVED_AS)
def test_random_masks_give_their_boxes_however_they_are_saved(tmp_path, kind):
    rng, drawn = np.random.default_rng(0), []
    (tmp_path / "truth").mkdir()
    for index in range(6):
        left, right = np.sort(rng.integers(4, 12, (2, 4)) + np.array([[0, 0, 24, 36], [48, 0, 76, 36]]), 0)
        drawn.append([left, right])
        put(tmp_path / "photos" / f"{index}.jpg", surface(index))
        SAVED_AS[kind](mask(left, right)).save(tmp_path / "truth" / f"{index}{kind[-4:]}")
    dataset = load_dataset(tmp_path)
    found = [sorted(shape.corners for shape in sample.shapes) for sample in dataset.samples]
    assert dataset.classes == ("defect",)
    np.testing.assert_allclose(found, drawn, atol=1)


def test_class_numbers_take_listed_names_and_several_masks_add_up(tmp_path):
    put(tmp_path / "images" / "a.jpg", surface())
    put(tmp_path / "masks" / "a_mask1.png", mask(BOX, value=1) + mask((16, 32, 48, 34)))
    put(tmp_path / "masks" / "a_mask2.png", mask((60, 5, 61, 50), value=2))
    assert boxes(tmp_path) == {"images/a.jpg": [("1", *BOX), ("2", 60, 5, 61, 50)]}
    put(tmp_path / "classes.txt", "background\ndent\ncrack\n")
    assert load_dataset(tmp_path).counts() == {"crack": 1, "dent": 1}


def test_a_defect_with_an_empty_or_missing_mask_never_becomes_good(tmp_path):
    for index, name in enumerate(["MT_Free/1", "MT_Free/2", "dent/3", "dent/4", "dent/5", "pit/6"]):
        put(tmp_path / f"{name}.jpg", surface(index))
    for name, drawn in {"MT_Free/1": [], "MT_Free/2": [BOX], "dent/3": [BOX], "dent/4": [], "pit/6": [BOX]}.items():
        put(tmp_path / f"{name}.png", mask(*drawn))
    put(tmp_path / "README.md", "Tiles")
    assert boxes(tmp_path) == {"dent/3.jpg": [("dent", *BOX)], "MT_Free/1.jpg": [], "pit/6.jpg": [("pit", *BOX)]}
    assert kinds(tmp_path) == [("label-disagrees", f"{name}.jpg") for name in ("MT_Free/2", "dent/4", "dent/5")]
    assert load_dataset(tmp_path).summary() == (
        "3 images with 5 masks: outlines of 2 classes (dent, pit), 1 good image; no splits; 3 images left out; "
        "1 other file ignored"
    )
    assert load_dataset(tmp_path, task="classify").counts() == {"dent": 3, "MT_Free": 2, "pit": 1}


def test_a_table_gives_masks_their_classes_and_splits(tmp_path):
    for index, drawn in enumerate([[BOX], [BOX], []]):
        put(tmp_path / "images" / f"p{index}.png", surface(index))
        put(tmp_path / "masks" / f"p{index}.png", mask(*drawn))
    put(tmp_path / "labels.csv", "image,label,split\np0.png,dent,train\np1.png,pit,test\np2.png,good,val")
    found = [(sample.labels, sample.split) for sample in load_dataset(tmp_path).samples]
    assert found == [(["dent"], "train"), (["pit"], "test"), ([], "val")]


def test_batch_folders_are_not_classes(tmp_path):
    for batch in ("kos01", "kos02"):
        for index in range(3):
            put(tmp_path / batch / f"Part{index}.jpg", surface(index))
            put(tmp_path / batch / f"Part{index}_label.bmp", mask(*[BOX] * (index == 1)))
    assert [len(found) for found in boxes(tmp_path).values()] == [0, 1, 0] * 2
    assert load_dataset(tmp_path).classes == ("defect",)


def test_only_good_training_images_stay_a_classification(tmp_path):
    for index, folder in enumerate(["train/good", "test/good", "test/dent", "test/pit"]):
        put(tmp_path / folder / "000.png", surface(index))
    put(tmp_path / "ground_truth/dent/000_mask.png", mask(BOX))
    put(tmp_path / "ground_truth/pit/000_mask.png", mask((1, 2, 9, 9)))
    assert load_dataset(tmp_path).counts() == {"dent": 1, "good": 2, "pit": 1}
    assert boxes(tmp_path, task="detect")["test/pit/000.png"] == [("pit", 1, 2, 9, 9)]
    put(tmp_path / "ground_truth/bent/000_mask.png", mask(BOX))
    with pytest.raises(BlemishError, match=r"bent.000_mask.png.*no single image"):
        load_dataset(tmp_path)
    assert len(load_dataset(tmp_path, format="folders").samples) == 4


def test_defects_without_masks_can_be_added_to_training_where_only_test_images_have_masks(tmp_path):
    for index, folder in enumerate(["train/good", "train/dent", "test/good", "test/dent", "test/pit"]):
        put(tmp_path / folder / f"{index}.png", surface(index))
    put(tmp_path / "ground_truth/dent/3_mask.png", mask(BOX))
    put(tmp_path / "ground_truth/pit/4_mask.png", mask(BOX))
    dataset = load_dataset(tmp_path)
    assert not dataset.has_boxes and dataset.subset("train").counts() == {"dent": 1, "good": 1, "pit": 0}


def test_photographs_are_not_masks_for_their_folders_name_or_their_darkness(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(4):
        put(tmp_path / "solder_mask" / f"{index}.png", surface(index))
        put(tmp_path / "label" / f"{index}.jpg", surface(9 + index))
        put(tmp_path / "dark" / f"{index}.png", rng.integers(0, 4, (64, 96), np.uint8) + mask(BOX, value=200))
        put(tmp_path / "good" / f"{index}.png", mask())
    assert load_dataset(tmp_path).counts() == {"dark": 4, "good": 4, "label": 4, "solder_mask": 4}


def test_overlays_in_a_folder_of_masks_are_neither_masks_nor_a_class(tmp_path):
    for index in range(3):
        put(tmp_path / "images" / f"{index}.jpg", surface(index))
        put(tmp_path / "gt" / f"{index}.png", surface(index) | mask(BOX).reshape(64, 96, *[1] * (surface().ndim - 2)))
    with pytest.raises(BlemishError, match="shaded like a photograph"):
        load_dataset(tmp_path)


def test_masks_beside_boxes_are_accounted_for_only_if_the_boxes_cover_them(tmp_path):
    put(tmp_path / "JPEGImages/a.jpg", surface())
    put(tmp_path / "Annotations/a.xml", voc_xml(("pit", 1, 1, 9, 9)))
    put(tmp_path / "SegmentationClass/a.png", mask(BOX))
    assert boxes(tmp_path) == {"JPEGImages/a.jpg": [("pit", 1, 1, 9, 9)]}
    put(tmp_path / "JPEGImages/b.jpg", surface(1))
    put(tmp_path / "SegmentationClass/b.png", mask(BOX))
    with pytest.raises(BlemishError, match=r"b\.png"):
        load_dataset(tmp_path)
    assert list(boxes(tmp_path, format="voc")) == ["JPEGImages/a.jpg"]
    assert load_dataset(tmp_path, format="masks").counts() == {"defect": 2}

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from conftest import put, surface

from blemish import BlemishError
from blemish.data.dataset import Dataset, Sample, Shape
from blemish.data.groups import grouped
from blemish.data.loading import load_dataset
from blemish.data.sizes import SIDE_FOR_BOXES, head_strides, natural_size
from blemish.data.split import split_as_paper, split_dataset, without_leaks
from blemish.training.config import make_config, read_settings
from blemish.training.offline_augment import with_copies, with_multipliers


def made_up(counts, shots=1):
    samples = [
        Sample(f"{label}/{n}.jpg", Path(), (64, 64), f"{label}{n}".encode().hex(), label, group=f"{label}{n // shots}")
        for label, count in counts.items()
        for n in range(count)
    ]
    return Dataset(Path(), "classify", "folders", tuple(counts), tuple(samples))


def splits(dataset):
    return {sample.name: sample.split for sample in dataset.samples}


@pytest.mark.parametrize("seed", range(20))
def test_a_split_is_stratified_and_keeps_groups_whole(seed):
    counts = {"a": 600, "b": 90, "c": 9}
    dataset = split_dataset(made_up(counts, shots=3), seed)
    assert len({(sample.group, sample.split) for sample in dataset.samples}) == 699 // 3
    for split in ("val", "test"):
        held = dataset.subset(split).counts()
        assert held["c"] == 3
        assert all(0.09 <= held[name] / counts[name] <= 0.21 for name in "ab")


@pytest.mark.slow
def test_images_stay_put_when_others_are_added():
    moved = []
    for seed in range(20):
        for size in (40, 400):
            before = splits(split_dataset(made_up({"a": size, "b": size}), seed))
            after = splits(split_dataset(made_up({"a": size + size // 4, "b": size, "c": 20}), seed))
            moved.append((size, np.mean([after[name] != split for name, split in before.items()])))
    assert max(share for size, share in moved if size == 400) == 0
    assert np.mean([share for size, share in moved if size == 40]) < 0.02
    assert splits(split_dataset(made_up({"a": 40}), 0)) != splits(split_dataset(made_up({"a": 40}), 1))


def test_an_earlier_runs_images_keep_their_split_under_any_seed():
    first = split_dataset(made_up({"a": 30, "b": 30}), 0)
    second = split_dataset(made_up({"a": 60, "b": 30}), 1, {sample.digest: sample.split for sample in first.samples})
    assert splits(first).items() <= splits(second).items()


def test_a_users_split_is_kept_and_its_leaks_are_left_out():
    samples = made_up({"a": 100}, shots=2).samples
    own = made_up({"a": 0}).with_samples(replace(s, split="test" if n < 21 else "train") for n, s in enumerate(samples))
    dataset, leaked = without_leaks(split_dataset(own, 0))
    assert [sample.name for sample in leaked] == ["a/21.jpg"]
    assert dataset.subset("test").samples == own.subset("test").samples
    assert 7 <= len(dataset.subset("val").samples) <= 17


def test_the_first_papers_recipe_gives_its_tables_2_and_4():
    recipe = make_config(read_settings("repvgg-cbam"))
    originals = made_up(
        {"cl": 407, "ds": 261, "eb": 538, "ecb": 346, "gra": 128, "mc": 365, "nc": 390, "op": 173, "pb": 82, "spf": 86}
    )
    copied = with_copies(originals, with_multipliers(recipe.copies, originals), recipe.augmentation, (64, 64), 0)
    assert list(copied.counts().values()) == [814, 783, 1076, 1038, 768, 730, 780, 1038, 738, 774]
    dataset = split_as_paper(
        copied.with_samples(replace(sample, group=sample.name) for sample in copied.samples),
        0,
        test_one_in=10,
        val_one_in=5,
    )
    assert Counter(splits(dataset).values()) == {"train": 6155, "val": 1535, "test": 849}
    assert list(dataset.subset("val").counts().values()) == [146, 141, 193, 187, 138, 131, 140, 187, 133, 139]


def test_groups_join_across_the_file_the_pattern_and_copies(tmp_path):
    for name in ("a/p1_x.jpg", "a/p1_y.jpg", "b/p2_x.jpg", "b/p3_x.jpg", "b/p4_x.jpg"):
        put(tmp_path / name, surface())
    put(tmp_path / "Groups.CSV", "Parts\r\n\r\nGroup;Image\r\nT;a\\p1_y.jpg\r\n;\r\nT;p2_x.jpg\r\n".encode("utf-16"))
    groups = [s.group for s in grouped(load_dataset(tmp_path), [["b/p2_x.jpg", "b/p3_x.jpg"]], r"(p\d+)_").samples]
    assert len(set(groups[:4])) == 1 and groups[4] != groups[0]
    with pytest.raises(BlemishError, match="matches no file"):
        grouped(load_dataset(tmp_path), [], "serial")
    put(tmp_path / "Groups.CSV", "a,b\n1,2")
    with pytest.raises(BlemishError, match="no header"):
        grouped(load_dataset(tmp_path), [])


@pytest.mark.parametrize(
    ("image", "box", "size", "strides"),
    [
        ((512, 512), 90, (320, 320), (16,)),
        ((640, 480), 6, (640, 480), (8, 16)),
        ((2000, 200), 80, (1024, 96), (16,)),
        ((128, 96), 4, (128, 96), (4, 16)),
    ],
)
def test_the_input_size_and_heads_follow_the_boxes(image, box, size, strides):
    samples = tuple(Sample(str(n), Path(), image, "", shapes=(Shape("a", 0, 0, box, box),)) for n in range(9))
    dataset = Dataset(Path(), "detect", "voc", ("a",), samples)
    assert (natural_size(dataset, SIDE_FOR_BOXES), head_strides(dataset, size)) == (size, strides)


@pytest.mark.parametrize("split", [split_dataset, partial(split_as_paper, test_one_in=10, val_one_in=5)])
def test_one_huge_group_neither_fills_nor_starves_a_held_out_split(split):
    dataset = made_up({"a": 200}, shots=5)
    dataset = dataset.with_samples(replace(s, group="huge") if n < 100 else s for n, s in enumerate(dataset.samples))
    for seed in range(30):
        counts = Counter(splits(split(dataset, seed)).values())
        assert 18 <= counts["test"] <= 42 and 18 <= counts["val"] <= 42


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("", "no row with both"),
        (",\n\n", "no row with both"),
        ("1.jpg,\n2.jpg\n", "no row with both"),
        ("1.jpg,A\n2.jpg,A\n,B\n", "'B' names no image"),
        ("1.jpg,A\n2.jpg,\n3.jpg,B\n4.jpg,\n", "cells are merged"),
    ],
)
def test_an_unfinished_groups_file_is_refused(tmp_path, rows, cause):
    for number in range(1, 5):
        put(tmp_path / "a" / f"{number}.jpg", surface(number))
    put(tmp_path / "groups.csv", "image,group\n" + rows)
    with pytest.raises(BlemishError, match=cause):
        grouped(load_dataset(tmp_path), [])
    put(tmp_path / "groups.csv", "image,group\n1.jpg,A\n2.jpg,A\n3.jpg,\n")
    assert [sample.group for sample in grouped(load_dataset(tmp_path), []).samples] == ["A", "A", "a/3.jpg", "a/4.jpg"]

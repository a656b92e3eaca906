from dataclasses import replace
from itertools import repeat

import numpy as np
import pytest
import torch
from conftest import small_plan

from blemish.data.loading import load_dataset
from blemish.training.augment import augment_boxes
from blemish.training.dataloader import AugmentedBatches, balancing_weights
from blemish.training.dataset import ImageDataset
from blemish.training.plan import Augmentation


def test_data_larger_than_the_cache_streams_from_disk_to_the_same_batches(small):
    plan, data = small_plan(small["detect"], batch=8)
    cached = AugmentedBatches(ImageDataset(data.dataset, (64, 64)), data.task, plan)
    streamed = AugmentedBatches(ImageDataset(data.dataset, (64, 64), 5 * 64 * 64 * 3), data.task, plan)
    for step in range(4):
        torch.testing.assert_close(streamed.batch(step), cached.batch(step))
    assert len(streamed.images._cache) == 5 < len(cached.images._cache)


def test_rare_classes_are_drawn_more_often(class_data, small):
    dataset = load_dataset(class_data)
    dataset = replace(dataset, classes=("crack", "good"), samples=dataset.samples[:60] + dataset.samples[60:75])
    shares, (plan, data) = [], small_plan(small["classify"], batch=15, augmentation={"marks": 0})
    for balance in (False, True):
        drawn = AugmentedBatches(ImageDataset(dataset, (64, 64)), data.task, plan.changed(balance=balance))
        shares.append(float(torch.cat([drawn.batch(step).targets for step in range(5)]).float().mean()))
    assert shares == pytest.approx([1 / 5, 1 / 3], abs=0.015)


def test_images_without_boxes_do_not_crowd_out_those_with(box_data):
    dataset = load_dataset(box_data)
    boxed = [sample for sample in dataset.samples if sample.shapes][:10]
    dataset = dataset.with_samples(boxed + [replace(boxed[0], shapes=())] * 90)
    balanced, plain = (balancing_weights(dataset, balance) for balance in (True, False))
    assert balanced[10:].sum() / balanced[:10].sum() == pytest.approx(0.4) and (plain == 1).all()


def test_focus_brings_a_speck_into_nearly_every_piece_of_a_mosaic():
    source = np.zeros((320, 320, 3), np.uint8), np.array([[20.0, 280, 28, 288, 0]])

    def boxes_per_picture(focus):
        rng, settings = np.random.default_rng(0), Augmentation(rotation=3, marks=0, mosaic=1, focus=focus)
        return np.mean([len(augment_boxes(repeat(source), (320, 320), settings, rng)[1]) for _ in range(40)])

    assert boxes_per_picture(1) > 3.6 and boxes_per_picture(0) < 1

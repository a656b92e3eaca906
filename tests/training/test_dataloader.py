from dataclasses import replace

import pytest
import torch
from conftest import small_plan

from blemish.data.loading import load_dataset
from blemish.training.dataloader import AugmentedBatches
from blemish.training.dataset import ImageDataset


def test_data_larger_than_the_cache_streams_from_disk_to_the_same_batches(small, monkeypatch):
    plan, data = small_plan(small["detect"], batch=8)
    cached = AugmentedBatches(ImageDataset(data.dataset, (64, 64)), data.task, plan)
    monkeypatch.setattr("blemish.training.dataset._CACHE_BYTES", 5 * 64 * 64 * 3)
    streamed = AugmentedBatches(ImageDataset(data.dataset, (64, 64)), data.task, plan)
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

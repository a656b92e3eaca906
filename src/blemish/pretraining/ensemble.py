"""Several road detectors are right more often together than alone. One of them learns what they say together."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import torch
from msgspec.structs import replace
from torch import Tensor
from torch.nn import functional

from blemish.data.dataset import Dataset
from blemish.models.compact import CompactDetector
from blemish.pretraining.stage import Stage, Student
from blemish.pretraining.targets import TURNS
from blemish.training.dataloader import AugmentedBatches, Batch
from blemish.training.dataset import ImageDataset
from blemish.training.hardware import choose_hardware
from blemish.training.losses.overlap import complete_iou_loss
from blemish.training.plan import Plan
from blemish.training.tasks.detect import DetectObjective, DetectTraining
from blemish.training.weights import Weights

_TAUGHT_SHARE = 0.75
"""Of the loss; the rest comes from the labels."""
_BOX_WEIGHT = 2.0
_LEAST_TAUGHT_SCORE = 0.05
_CALM_SHARE = 0.2


class _EnsembleStudent(Student):
    """In training, `forward` gives the detector's values for each cell, then the mean of the members'."""

    def __init__(self, members: Sequence[Weights], device: torch.device) -> None:
        super().__init__(cast(CompactDetector, members[0].network()))
        # A plain list, so that they are neither trained nor saved.
        self._members = [member.network().fused().requires_grad_(False) for member in members]
        for member in self._members:
            member.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        found: Tensor = self.detector(images).float()
        if not self.training:
            return found
        return torch.cat((found, torch.stack([member(images).float() for member in self._members]).mean(0)), 2)


@dataclass(frozen=True)
class EnsembleDistillation(DetectObjective):
    class_count: int

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        found, taught = raw.tensor_split([4 + self.class_count], 2)
        own = super().loss(found, targets)
        return own.lerp(self.gap(found, taught.detach()), _TAUGHT_SHARE) if taught.shape[2] else own

    def gap(self, found: Tensor, taught: Tensor) -> Tensor:
        """Between two sets of detections. A box counts as far as the committee believes in it."""
        scores = taught[..., 4:].sigmoid()
        class_gap = functional.binary_cross_entropy_with_logits(found[..., 4:], scores, reduction="sum")
        belief = functional.threshold(scores.amax(2), _LEAST_TAUGHT_SCORE, 0)
        box_gaps = complete_iou_loss(*(self.network.boxes(raw, self.size) for raw in (found, taught)))
        return (class_gap + _BOX_WEIGHT * (box_gaps * belief).sum()) / belief.sum().clamp(min=4)


class _EnsembleBatches(AugmentedBatches):
    """The members know the training images by heart, so they are asked about strange ones, and at last plain ones."""

    def __init__(self, images: ImageDataset, plan: Plan, calm_from: float) -> None:
        strange = replace(plan.augmentation, zoom=0.45, aspect=0.2, mixup=0.2, rotation=5)
        super().__init__(images, DetectTraining(), plan.changed(augmentation=strange))
        self._turning = AugmentedBatches(
            images, DetectTraining(), plan.changed(augmentation=replace(strange, quarter_turns=TURNS))
        )
        self._calm = AugmentedBatches(
            images, DetectTraining(), plan.changed(augmentation=replace(plan.augmentation, mosaic=0.2))
        )
        self._calm_from = calm_from

    def batch(self, step: int) -> Batch:
        if time.monotonic() > self._calm_from:
            return self._calm.batch(step)
        return self._turning.batch(step) if step % 2 else super().batch(step)


def distil_ensemble(members: Sequence[Weights], roads: Dataset, plan: Plan, checkpoint: Path) -> Weights:
    """The first member is the one that learns."""
    size, student = plan.size, _EnsembleStudent(members, choose_hardware(plan.device).device)
    stage = Stage(student, plan, checkpoint)
    source = _EnsembleBatches(ImageDataset(roads.subset("train"), size), plan, stage.end - _CALM_SHARE * stage.seconds)
    objective = EnsembleDistillation(student.detector, size, plan, len(roads.classes))
    return Weights(stage.run(source, objective, roads), members[0].metadata)

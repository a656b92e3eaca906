"""Ensemble distillation: one road detector learns the mean outputs of several, which are right more often together."""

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

_TEACHER_SHARE = 0.75
"""The share of the loss that comes from the ensemble. The rest comes from the labels."""
_BOX_WEIGHT = 2.0
_LEAST_TEACHER_SCORE = 0.05
_COOLDOWN_SHARE = 0.2


class _EnsembleStudent(Student):
    """A detector beside its teachers. In training, each cell's outputs are followed by the mean of theirs."""

    def __init__(self, teachers: Sequence[Weights], device: torch.device) -> None:
        super().__init__(cast(CompactDetector, teachers[0].network()))
        # A plain list, so that they are neither trained nor saved.
        self._teachers = [teacher.network().fused().requires_grad_(False) for teacher in teachers]
        for teacher in self._teachers:
            teacher.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        found: Tensor = self.detector(images).float()
        if not self.training:
            return found
        return torch.cat((found, torch.stack([teacher(images).float() for teacher in self._teachers]).mean(0)), 2)


@dataclass(frozen=True)
class EnsembleDistillation(DetectObjective):
    """A blend of the detection loss and the gap between the student's outputs and the ensemble's."""

    class_count: int

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        found, ensemble = raw.tensor_split([4 + self.class_count], 2)
        own = super().loss(found, targets)
        return own.lerp(self.gap(found, ensemble.detach()), _TEACHER_SHARE) if ensemble.shape[2] else own

    def gap(self, found: Tensor, ensemble: Tensor) -> Tensor:
        """Return the loss between two raw outputs, (B, cells, 4 + classes). Boxes count by the ensemble's score."""
        scores = ensemble[..., 4:].sigmoid()
        class_gap = functional.binary_cross_entropy_with_logits(found[..., 4:], scores, reduction="sum")
        confidence = functional.threshold(scores.amax(2), _LEAST_TEACHER_SCORE, 0)
        box_gaps = complete_iou_loss(*(self.network.boxes(raw, self.size) for raw in (found, ensemble)))
        return (class_gap + _BOX_WEIGHT * (box_gaps * confidence).sum()) / confidence.sum().clamp(min=4)


class _EnsembleBatches(AugmentedBatches):
    """Strongly augmented batches, since the teachers know the plain images by heart, and mild ones at the end."""

    def __init__(self, images: ImageDataset, plan: Plan, cooldown_from: float) -> None:
        strong = replace(plan.augmentation, zoom=0.45, aspect=0.2, mixup=0.2, rotation=5)
        super().__init__(images, DetectTraining(), plan.changed(augmentation=strong))
        self._turning = AugmentedBatches(
            images, DetectTraining(), plan.changed(augmentation=replace(strong, quarter_turns=TURNS))
        )
        self._cooldown = AugmentedBatches(
            images, DetectTraining(), plan.changed(augmentation=replace(plan.augmentation, mosaic=0.2))
        )
        self._cooldown_from = cooldown_from

    def batch(self, step: int) -> Batch:
        if time.monotonic() > self._cooldown_from:
            return self._cooldown.batch(step)
        return self._turning.batch(step) if step % 2 else super().batch(step)


def distil_ensemble(teachers: Sequence[Weights], roads: Dataset, plan: Plan, checkpoint: Path) -> Weights:
    """Train a copy of the first teacher on the mean outputs of them all, and return its weights."""
    size, student = plan.size, _EnsembleStudent(teachers, choose_hardware(plan.device).device)
    stage = Stage(student, plan, checkpoint)
    source = _EnsembleBatches(
        ImageDataset(roads.subset("train"), size), plan, stage.end - _COOLDOWN_SHARE * stage.seconds
    )
    objective = EnsembleDistillation(student.detector, size, plan, len(roads.classes))
    return Weights(stage.run(source, objective, roads), teachers[0].metadata)

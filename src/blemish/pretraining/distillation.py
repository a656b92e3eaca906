"""Distillation: a detector learns the outputs of a stronger one, beside the labels."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from blemish.models.compact import CompactDetector
from blemish.pretraining.stage import Student
from blemish.training.losses.overlap import complete_iou_loss
from blemish.training.tasks.detect import DetectObjective

_TEACHER_SHARE = 0.75
"""The share of the loss that comes from the teacher. The rest comes from the labels."""
_BOX_WEIGHT = 2.0
_LEAST_TEACHER_SCORE = 0.05


class Taught(Student):
    """A detector beside its teacher. In training, each cell's outputs are followed by the teacher's."""

    def __init__(self, detector: CompactDetector, teacher: Student) -> None:
        super().__init__(detector)
        self._teacher = (teacher.fused().requires_grad_(False),)  # in a tuple, it is neither trained nor saved

    def forward(self, images: Tensor) -> Tensor:
        found: Tensor = self.detector(images).float()
        return torch.cat((found, self._teacher[0](images).float()), 2) if self.training else found


@dataclass(frozen=True)
class Distillation(DetectObjective):
    """A blend of the detection loss and the gap between the student's outputs and the teacher's."""

    class_count: int

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        found, taught = raw.tensor_split([4 + self.class_count], 2)
        own = super().loss(found, targets)
        return own.lerp(self.gap(found, taught.detach()), _TEACHER_SHARE) if taught.shape[2] else own

    def gap(self, found: Tensor, taught: Tensor) -> Tensor:
        """Return the loss between two raw outputs, (B, cells, 4 + classes). Boxes count by the teacher's score."""
        scores = taught[..., 4:].sigmoid()
        class_gap = functional.binary_cross_entropy_with_logits(found[..., 4:], scores, reduction="sum")
        confidence = functional.threshold(scores.amax(2), _LEAST_TEACHER_SCORE, 0)
        box_gaps = complete_iou_loss(*(self.network.boxes(raw, self.size) for raw in (found, taught)))
        return (class_gap + _BOX_WEIGHT * (box_gaps * confidence).sum()) / confidence.sum().clamp(min=4)

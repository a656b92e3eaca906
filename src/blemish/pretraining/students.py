"""The default detector as it learns boxes and imitates a teacher at once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from blemish.networks.base import Network
from blemish.networks.compact import CompactDetector
from blemish.pretraining.teachers import CELL, COMPONENTS, Dino, Expert, Summary
from blemish.training.feed import Batches
from blemish.training.hardware import Hardware
from blemish.training.losses.overlap import complete_iou_loss
from blemish.training.objectives import Detecting

Teaching = Callable[[Tensor], Tensor]
"""Images to (B, cells, values): the teacher's features, then its detections if it makes any."""

_BATCHES_FOR_SUMMARY = 8
_HIDDEN = 192
_BOX_WEIGHT = 2.0
_LEAST_TAUGHT_SCORE = 0.05


def teaching(teacher: Dino | Expert, feed: Batches, shares: Sequence[int], hardware: Hardware) -> Teaching:
    """The teacher sees each augmented picture as the student does."""
    teacher.to(hardware.device).eval().requires_grad_(False)
    dino = teacher.dino if isinstance(teacher, Expert) else teacher
    dino.body.to(torch.bfloat16 if hardware.bfloat16 else torch.float32)

    def seen(images: Tensor) -> Tensor:
        with torch.autocast(hardware.device.type, enabled=False):  # which would keep the tokens in float32
            return dino.forward(images)

    examples = (seen(hardware.images(feed.batch(step).pixels)) for step in range(_BATCHES_FOR_SUMMARY))
    summary = Summary(torch.stack(list(examples)), shares)

    def teach(images: Tensor) -> Tensor:
        features = summary(maps := seen(images))
        return torch.cat((features, teacher.head(maps)), 2) if isinstance(teacher, Expert) else features

    return teach


class Student(Network):
    """For each cell: the detector's values, and in training its guess at the teacher's features and what is taught."""

    def __init__(self, detector: CompactDetector, teach: Teaching) -> None:
        super().__init__()
        self.detector, self._teach = detector, teach
        self.imitate = nn.Sequential(
            nn.Linear(detector.trunk.widths[CELL], _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, COMPONENTS)
        )

    def forward(self, images: Tensor) -> Tensor:
        levels = self.detector.levels(images)
        found = self.detector.cells(levels)
        if not self.training:
            return found
        return torch.cat((found, self.imitate(levels[CELL].flatten(2).mT), self._teach(images)), 2)


@dataclass(frozen=True)
class Imitating:
    training: Detecting
    validating: Detecting
    class_count: int
    boxed: int
    """How many pictures of a batch, from the first, have boxes for their defects."""
    feature_weight: float = 1.5
    detection_weight: float = 2.0
    metric = "map50"

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        own = 4 + self.class_count
        if raw.shape[2] == own:
            return self.validating.loss(raw, targets)
        found, guessed, features, taught = raw.tensor_split((own, own + COMPONENTS, own + 2 * COMPONENTS), 2)
        loss = self.training.loss(found[: self.boxed], targets[: self.boxed])
        loss = loss + self.feature_weight * functional.mse_loss(guessed, features.detach())
        return loss + self.detection_weight * self._gap(found, taught.detach()) if taught.shape[2] else loss

    def _gap(self, found: Tensor, taught: Tensor) -> Tensor:
        """Between two sets of detections. A box counts as far as the teacher believes in it."""
        network, size, scores = self.training.network, self.training.size, taught[..., 4:].sigmoid()
        class_gap = functional.binary_cross_entropy_with_logits(found[..., 4:], scores, reduction="sum")
        belief = functional.threshold(scores.amax(2), _LEAST_TAUGHT_SCORE, 0)
        box_gap = (complete_iou_loss(network.boxes(found, size), network.boxes(taught, size)) * belief).sum()
        return (class_gap + _BOX_WEIGHT * box_gap) / belief.sum().clamp(min=4)

    def accuracy(self, raw: Tensor, targets: Tensor) -> Tensor:
        return self.training.accuracy(raw, targets)

    def score(self, batches: Iterable[tuple[Tensor, Tensor]]) -> float:
        return self.validating.score(batches)

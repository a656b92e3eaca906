"""All that differs between classification and detection in training: the loss and the validation figure."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from blemish.core.arrays import Size
from blemish.core.boxes import Boxes
from blemish.core.card import NMS_IOU
from blemish.core.nms import LOWEST_SCORE, nms
from blemish.metrics.detection import precision_curve, rank_coco
from blemish.models.base import Network
from blemish.models.compact import CompactDetector
from blemish.models.registry import ModelSpec
from blemish.models.yolov4 import YOLOv4
from blemish.training.config import Config
from blemish.training.dataset import ANY_DEFECT
from blemish.training.losses.aligned import aligned_loss
from blemish.training.losses.anchored import anchored_loss


class Objective(Protocol):
    @property
    def metric(self) -> str: ...

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor: ...

    def accuracy(self, raw: Tensor, targets: Tensor) -> Tensor:
        """On one training batch; not a number where that has no cheap meaning."""
        ...

    def score(self, batches: Iterable[tuple[Tensor, Tensor]]) -> float:
        """From the raw outputs and the targets of a whole split."""
        ...


@dataclass(frozen=True)
class Classifying:
    label_smoothing: float
    good_index: int | None
    metric = "accuracy"

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        losses = functional.cross_entropy(
            raw, targets.clamp(min=0), label_smoothing=self.label_smoothing, reduction="none"
        )
        if self.good_index is not None:
            defects = torch.cat((raw[:, : self.good_index], raw[:, self.good_index + 1 :]), 1).logsumexp(1)
            losses = torch.where(targets == ANY_DEFECT, raw.logsumexp(1) - defects, losses)
        return losses.mean()

    def accuracy(self, raw: Tensor, targets: Tensor) -> Tensor:
        return (raw.argmax(1) == targets).sum() / (targets != ANY_DEFECT).sum().clamp(min=1)

    def score(self, batches: Iterable[tuple[Tensor, Tensor]]) -> float:
        right = torch.cat([raw.argmax(1) == targets for raw, targets in batches])
        return int(right.sum()) / len(right)


@dataclass(frozen=True)
class Detecting:
    network: CompactDetector | YOLOv4
    size: Size
    recipe: Config
    metric = "map50"

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        if isinstance(self.network, YOLOv4):
            return anchored_loss(
                self.network, raw, targets, self.size, self.recipe.anchor_match, self.recipe.ignore_iou
            )
        return aligned_loss(self.network, raw, targets, self.size)

    def accuracy(self, raw: Tensor, targets: Tensor) -> Tensor:
        return raw.new_full((), torch.nan)

    def score(self, batches: Iterable[tuple[Tensor, Tensor]]) -> float:
        found, truth, class_count = [], [], 0
        for raw, targets in batches:
            corners, scores = (output.cpu().numpy() for output in self.network.decode(raw, self.size))
            class_count = scores.shape[2]
            for image_corners, image_scores, padded in zip(corners, scores, targets.cpu().numpy(), strict=True):
                found.append(nms(image_corners, image_scores, self.size, LOWEST_SCORE, NMS_IOU))
                rows = padded[padded[:, 4] >= 0]
                truth.append(Boxes(rows[:, :4], rows[:, 4].astype(int), rows[:, 4] * 0 + 1))
        rankings = rank_coco(found, truth, class_count)
        precisions = [float(precision_curve(ranking).mean()) for ranking in rankings if ranking.truths.any()]
        return sum(precisions) / max(1, len(precisions))


def objective_for(network: Network, spec: ModelSpec, recipe: Config) -> Objective:
    if isinstance(network, CompactDetector | YOLOv4):
        return Detecting(network, spec.input_size, recipe)
    return Classifying(recipe.label_smoothing or 0.0, spec.good_index)

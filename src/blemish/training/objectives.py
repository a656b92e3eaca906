"""All that differs between classification and detection in training: the loss and the validation figure."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from blemish.core.arrays import Size
from blemish.core.boxes import Boxes
from blemish.metrics.detection import best_f1_score, precision_curve, rank_coco
from blemish.networks.base import Network
from blemish.networks.compact import CompactDetector
from blemish.networks.yolov4 import YOLOv4
from blemish.runtime.model_file import NMS_IOU
from blemish.runtime.suppression import LOWEST_SCORE, suppress
from blemish.training.losses.aligned import aligned_loss
from blemish.training.losses.anchored import anchored_loss
from blemish.training.recipe import Recipe


class Score(NamedTuple):
    value: float
    threshold: float = 0.0


class Objective(Protocol):
    @property
    def metric(self) -> str: ...

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor: ...

    def accuracy(self, raw: Tensor, targets: Tensor) -> Tensor:
        """On one training batch; not a number where that has no cheap meaning."""
        ...

    def score(self, batches: Iterable[tuple[Tensor, Tensor]]) -> Score:
        """From the raw outputs and the targets of a whole split."""
        ...


@dataclass(frozen=True)
class Classifying:
    label_smoothing: float
    metric = "accuracy"

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(raw, targets, label_smoothing=self.label_smoothing)

    def accuracy(self, raw: Tensor, targets: Tensor) -> Tensor:
        return (raw.argmax(1) == targets).float().mean()

    def score(self, batches: Iterable[tuple[Tensor, Tensor]]) -> Score:
        right = torch.cat([raw.argmax(1) == targets for raw, targets in batches])
        return Score(int(right.sum()) / len(right))


@dataclass(frozen=True)
class Detecting:
    network: CompactDetector | YOLOv4
    size: Size
    recipe: Recipe
    metric = "map50"

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        if isinstance(self.network, YOLOv4):
            return anchored_loss(
                self.network, raw, targets, self.size, self.recipe.anchor_match, self.recipe.ignore_iou
            )
        return aligned_loss(self.network, raw, targets, self.size)

    def accuracy(self, raw: Tensor, targets: Tensor) -> Tensor:
        return raw.new_tensor(torch.nan)

    def score(self, batches: Iterable[tuple[Tensor, Tensor]]) -> Score:
        found, truth, class_count = [], [], 0
        for raw, targets in batches:
            corners, scores = (output.cpu().numpy() for output in self.network.decode(raw, self.size))
            class_count = scores.shape[2]
            for image_corners, image_scores, padded in zip(corners, scores, targets.cpu().numpy(), strict=True):
                found.append(suppress(image_corners, image_scores, self.size, LOWEST_SCORE, NMS_IOU))
                rows = padded[padded[:, 4] >= 0]
                truth.append(Boxes(rows[:, :4], rows[:, 4].astype(int), rows[:, 4] * 0 + 1))
        rankings = rank_coco(found, truth, class_count)
        precisions = [float(precision_curve(ranking).mean()) for ranking in rankings if ranking.truths.any()]
        return Score(sum(precisions) / max(1, len(precisions)), best_f1_score(rankings))


def objective_for(network: Network, size: Size, recipe: Recipe) -> Objective:
    if isinstance(network, CompactDetector | YOLOv4):
        return Detecting(network, size, recipe)
    return Classifying(recipe.label_smoothing)

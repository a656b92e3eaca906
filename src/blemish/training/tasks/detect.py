"""Training a detector. Targets are (B, most boxes, 5): corners in pixels and the class, padded with -1."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import torch
from torch import Tensor

from blemish.core.arrays import Floats, Size
from blemish.core.boxes import Boxes
from blemish.core.card import NMS_IOU, Card
from blemish.core.nms import LOWEST_SCORE, nms
from blemish.data.dataset import Dataset, Sample
from blemish.data.sizes import SIDE_FOR_BOXES, box_sides, head_strides, natural_tile, smallest_defect, typical_size
from blemish.metrics.anchors import fit_anchors
from blemish.metrics.detection import precision_curve, rank_coco
from blemish.models import registry
from blemish.models.base import Network
from blemish.models.compact import CompactDetector
from blemish.models.registry import ModelSpec, Options
from blemish.models.yolov4 import YOLOv4
from blemish.tasks.detect import raw_score_for
from blemish.training.augment import Labelled, augment_boxes
from blemish.training.config import Config
from blemish.training.losses.aligned import aligned_loss
from blemish.training.losses.anchored import anchored_loss
from blemish.training.plan import Plan
from blemish.training.tasks.base import Objective
from blemish.training.tasks.shapes import ShapeTraining

_PIXELS_FOR_SMALL_BATCHES = 400**2


@dataclass(frozen=True)
class DetectObjective:
    """The loss that belongs to the network, on images of `size`, and mAP50."""

    network: CompactDetector | YOLOv4
    size: Size
    plan: Plan
    metric = "map50"

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        if isinstance(self.network, YOLOv4):
            return anchored_loss(self.network, raw, targets, self.size, self.plan.anchor_match, self.plan.ignore_iou)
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
                truth.append(Boxes(rows[:, :4], rows[:, 4].astype(int), np.ones(len(rows))))
        rankings = rank_coco(found, truth, class_count)
        precisions = [float(precision_curve(ranking).mean()) for ranking in rankings if ranking.truths.any()]
        return sum(precisions) / max(1, len(precisions))


class DetectTraining(ShapeTraining):
    """Training on a box and a class for each defect."""

    labels = "detect"
    default_model = "yolo-cbam-s"
    default_minutes = 15.0
    default_rotation = 3.0
    usual_side = SIDE_FOR_BOXES
    paper_classes = 4
    scoring_seconds = 0.002

    def choose_tile(self, dataset: Dataset, earlier: Card | None, may_shrink: bool) -> int:
        size = typical_size(dataset)
        if earlier and earlier.image_size and math.prod(size) >= (earlier.tile_from or math.inf):
            tile = max(earlier.image_size)
            if smallest_defect(dataset, size) < tile / 2:  # else it is the same scene in finer pixels
                return tile
        return natural_tile(dataset, self.usual_side) if may_shrink else 0

    def network_options(self, options: Options, config: Config, training: Dataset, size: Size) -> Options:
        """Add finer heads for small boxes, and fit anchors, where the network has such options."""
        own = registry.entry(str(config.model)).options
        if own.strides and config.network.strides is None:
            strides = {*(options.strides or ()), *head_strides(training, size)}
            options = msgspec.structs.replace(options, strides=tuple(sorted(strides)))
        method = config.anchors or ("keep" if options.anchors else "kmeans++")
        if own.anchors and method != "keep":
            fitted = fit_anchors(box_sides(training, size), method, config.seed).round(2).clip(min=0.01)
            options = msgspec.structs.replace(options, anchors=tuple(map(tuple, fitted.tolist())))
        return options

    def cpu_batch(self, training: Dataset, size: Size) -> int:
        """Large images come in smaller batches, since a few minutes would otherwise hold too few steps."""
        return 8 if math.prod(size) < _PIXELS_FOR_SMALL_BATCHES else 4

    def augment(self, sample: Sample, images: Iterator[Labelled], plan: Plan, rng: np.random.Generator) -> Labelled:
        return augment_boxes(images, plan.size, plan.augmentation, rng)

    def targets(self, classes: Sequence[str], samples: Sequence[Sample], pictures: Sequence[Labelled]) -> Tensor:
        return padded_boxes([boxes for _, boxes in pictures])

    def objective(self, network: Network, spec: ModelSpec, plan: Plan) -> Objective:
        assert isinstance(network, CompactDetector | YOLOv4)
        return DetectObjective(network, spec.input_size, plan)

    def explained_score(self, network: Network, raw: Tensor, card: Card) -> Tensor:
        """Return the summed scores of the listed boxes, or the highest score if none is listed."""
        corners, scores = (output[0] for output in network.decode(raw, card.input_size))
        least, values = raw_score_for(card.score_threshold, card.calibration), scores.detach().numpy()
        boxes = nms(corners.detach().numpy(), values, card.input_size, least, card.nms_iou)
        kept = np.isin(values, boxes.scores.astype(values.dtype) if len(boxes) else values.max())
        return scores[torch.from_numpy(kept)].sum()


def padded_boxes(by_image: Sequence[Floats]) -> Tensor:
    """Stack each image's boxes, (N, 5), into targets."""
    targets = np.full((len(by_image), max(1, *map(len, by_image)), 5), -1, np.float32)
    for row, boxes in zip(targets, by_image, strict=True):
        row[: len(boxes)] = boxes
    return torch.from_numpy(targets)

"""Training a segmenter. Targets are (B, H, W): each pixel's class number from 1, or 0 for sound surface."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from blemish.core.arrays import Size
from blemish.core.card import Card
from blemish.data.dataset import Dataset, Sample
from blemish.data.sizes import shrinking_for_outlines, typical_size, with_long_side
from blemish.metrics.segmentation import pixel_confusion, pixel_figures
from blemish.models.base import Network
from blemish.models.registry import ModelSpec
from blemish.models.segmenter import CELL
from blemish.training.augment import Labelled, augment_crop
from blemish.training.losses.pixelwise import pixelwise_loss
from blemish.training.plan import Plan
from blemish.training.tasks.base import Objective
from blemish.training.tasks.shapes import ShapeTraining

_LARGEST_WHOLE = 768
"""An image is cut into tiles if it needs more pixels than a square of this side."""
_LONGEST_STRIP = 4


class SegmentObjective:
    """The pixelwise loss, and pixel F1."""

    metric = "pixel_f1"

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        return pixelwise_loss(raw, targets)

    def accuracy(self, raw: Tensor, targets: Tensor) -> Tensor:
        return raw.new_full((), torch.nan)

    def score(self, batches: Iterable[tuple[Tensor, Tensor]]) -> float:
        counts = []
        for raw, targets in batches:
            logits, classes = raw[:, : CELL**2], raw[:, CELL**2 :]
            numbers = (logits >= 0) * (1 + classes.argmax(1, keepdim=True)).byte()
            truth = functional.pixel_unshuffle(targets[:, None], CELL)
            counts.append(pixel_confusion(truth.cpu().numpy(), numbers.cpu().numpy(), classes.shape[1]))
        return pixel_figures(np.sum(counts, 0)).get(self.metric, 0.0)


class SegmentTraining(ShapeTraining):
    """Training on an outline and a class for each defect."""

    labels = "segment"
    default_model = "repvgg-mask-s"
    default_minutes = 10.0
    default_rotation = 15.0
    usual_side = 512
    paper_classes = 1
    scoring_seconds = 0.004
    crop_side = 192

    def natural_size(self, views: Dataset) -> Size:
        """Return the images' own size, or a smaller one that their thinnest defects can bear."""
        return with_long_side(views, max(typical_size(views)) / shrinking_for_outlines(views, self.usual_side))

    def choose_tile(self, dataset: Dataset, earlier: Card | None, may_shrink: bool) -> int:
        size = typical_size(dataset)
        if earlier and earlier.image_size:
            return max(earlier.image_size) if math.prod(size) >= (earlier.tile_from or math.inf) else 0
        shrinking = shrinking_for_outlines(dataset, self.usual_side)
        is_large = math.sqrt(math.prod(size)) / shrinking > _LARGEST_WHOLE
        is_strip = max(size) > max(_LONGEST_STRIP * min(size), 2 * _LARGEST_WHOLE)
        return max(64, min(*size, round(self.usual_side * shrinking))) if may_shrink and (is_large or is_strip) else 0

    def cpu_batch(self, training: Dataset, size: Size) -> int:
        return 8

    def default_augmentation(self, classes: Sequence[str]) -> dict[str, float]:
        """Outlines survive any turn, but two classes may differ only in their direction."""
        rotation = 180.0 if len(classes) == 1 else self.default_rotation
        return {"rotation": rotation, "zoom": 0.6, "brightness": 0.35, "contrast": 0.4, "saturation": 0.3}

    def augment(self, sample: Sample, images: Iterator[Labelled], plan: Plan, rng: np.random.Generator) -> Labelled:
        width, height = (min(self.crop_side, side) for side in plan.size)
        return augment_crop(next(images), (width, height), plan.augmentation, rng)

    def targets(self, classes: Sequence[str], samples: Sequence[Sample], pictures: Sequence[Labelled]) -> Tensor:
        return torch.from_numpy(np.stack([numbers for _, numbers in pictures]))

    def objective(self, network: Network, spec: ModelSpec, plan: Plan) -> Objective:
        return SegmentObjective()

    def explained_score(self, network: Network, raw: Tensor, card: Card) -> Tensor:
        """Return the summed logits of the defective pixels, or the highest if there is none."""
        logits = raw[:, : CELL**2]
        return logits[logits >= logits.max().clamp(max=0)].sum()

"""Training a classifier. Targets are class indices, (B,)."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from blemish.core.arrays import Size
from blemish.core.card import Card
from blemish.core.errors import BlemishError
from blemish.data.classes import good_class
from blemish.data.dataset import Dataset, Sample
from blemish.data.sizes import SIDE_FOR_CLASSES
from blemish.data.synthetic_defects import with_defects
from blemish.models.base import Network
from blemish.models.registry import ModelSpec
from blemish.training.augment import Labelled, augment_image
from blemish.training.config import Config
from blemish.training.plan import Augmentation, Framing, Plan
from blemish.training.tasks.base import Objective, TrainingTask
from blemish.training.views import check_region, cropped

ANY_DEFECT = -1
"""The target of a good image with a synthetic defect on it: any class but the good one is right."""

_SMALL_INPUT, _MANY_IMAGES = 128 * 128, 640


@dataclass(frozen=True)
class ClassifyObjective:
    """Cross-entropy on logits, (B, classes)."""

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


class ClassifyTraining(TrainingTask):
    """Training on one class for each image."""

    labels = "classify"
    default_model = "repvgg-cbam-s"
    default_minutes = 3.0
    default_rotation = 15.0
    usual_side = SIDE_FOR_CLASSES
    paper_classes = 10
    paper_split = (10, 5)
    uses_layer_cam = True

    def prepare(self, dataset: Dataset, good: str | None) -> Dataset:
        if len(dataset.classes) < self.fewest_classes():
            raise BlemishError(
                f"There is only one class ({dataset.classes[0]}), and a classifier needs two or more. "
                "Put each class in its own folder, or add label files with boxes. If all the parts are good, say so "
                f"with --good {dataset.classes[0]}."
            )
        return dataset

    def good_class(self, dataset: Dataset, wanted: str | None) -> str | None:
        return good_class(dataset, wanted)

    def fewest_classes(self) -> int:
        return 2

    def views(self, dataset: Dataset, framing: Framing) -> Dataset:
        region = framing.region
        return dataset.with_samples(cropped(sample, region) for sample in dataset.samples) if region else dataset

    def check_config(self, config: Config, dataset: Dataset) -> None:
        if config.tile:
            raise BlemishError("A class does not say which tile holds the defect. Label boxes, or leave out --tile.")
        if region := config.rules.in_force().region:
            check_region(dataset, region)

    def cpu_batch(self, training: Dataset, size: Size) -> int:
        # With small images, the optimiser's step would take as long as the batch.
        return 32 if len(training.samples) >= _MANY_IMAGES and math.prod(size) <= _SMALL_INPUT else 16

    def usable_augmentation(self, augmentation: Augmentation) -> Augmentation:
        # A turn may change an image's class, and only boxes can be relabelled for that.
        return msgspec.structs.replace(augmentation, quarter_turns=None)

    def synthetic_share(self, good: str | None, is_compact: bool) -> float:
        return 0.35 if good and is_compact else 0.0

    def summary(self, plan: Plan) -> list[str]:
        if plan.good is None:
            return ["No class is good (--good), so no image will pass."]
        return [f"Images of class {plan.good} will pass."]

    def augment(self, sample: Sample, images: Iterator[Labelled], plan: Plan, rng: np.random.Generator) -> Labelled:
        """Augment the image, and perhaps paint a synthetic defect on a good one. Only such defects have boxes."""
        pixels, boxes = augment_image(next(images)[0], plan.augmentation, rng), []
        if sample.label == plan.good and rng.random() < plan.augmentation.marks:
            pixels, shapes = with_defects(pixels, 1, rng)
            boxes = [(*shape.corners, ANY_DEFECT) for shape in shapes]
        return pixels, np.array(boxes).reshape(-1, 5)

    def targets(self, classes: Sequence[str], samples: Sequence[Sample], pictures: Sequence[Labelled]) -> Tensor:
        pairs = zip(samples, pictures, strict=True)
        return torch.tensor([ANY_DEFECT if len(boxes) else classes.index(s.labels[0]) for s, (_, boxes) in pairs])

    def objective(self, network: Network, spec: ModelSpec, plan: Plan) -> Objective:
        return ClassifyObjective(plan.label_smoothing, spec.good_index)

    def explained_score(self, network: Network, raw: Tensor, card: Card) -> Tensor:
        """Return the logit of the likeliest defect."""
        return raw[0, torch.tensor([name != card.good_class for name in card.classes])].max()

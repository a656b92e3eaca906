"""Feature distillation: the default detector learns boxes and DINOv2's features at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from blemish.core.arrays import Pixels, Size
from blemish.core.card import Card
from blemish.data.dataset import Dataset
from blemish.data.synthetic_defects import PAINTERS
from blemish.models.compact import CompactDetector
from blemish.models.registry import ModelSpec, build, completed
from blemish.pretraining.stage import Stage, Student
from blemish.pretraining.surfaces import generated_surface
from blemish.pretraining.targets import DistillationBatches, Source
from blemish.pretraining.teacher import CELL, COMPONENTS, teacher_maps
from blemish.training.augment import Labelled
from blemish.training.dataset import ImageDataset
from blemish.training.hardware import choose_hardware
from blemish.training.plan import Plan
from blemish.training.tasks.detect import DetectObjective
from blemish.training.weights import RunMetadata, Weights, read_state, write_tensors

_BASE_SIZE = (256, 256)
_SHARES = {"roads": 13, "generated": 9, "steel": 2}
"""How many pictures of each source are in a batch. Steel comes last, since its defects have no boxes."""
_GENERATED_SIDE = 320
_STEEL_SIDE = 128


class _FeatureStudent(Student):
    """A detector with a projection head. In training, each cell's outputs are followed by its predicted features."""

    def __init__(self, detector: CompactDetector) -> None:
        super().__init__(detector)
        self.projection = nn.Sequential(
            nn.Linear(detector.trunk.widths[CELL], 192), nn.ReLU(), nn.Linear(192, COMPONENTS)
        )

    def forward(self, images: Tensor) -> Tensor:
        levels = self.detector.levels(images)
        found = self.detector.cells(levels)
        return torch.cat((found, self.projection(levels[CELL].flatten(2).mT)), 2) if self.training else found


@dataclass(frozen=True)
class _FeatureDistillation(DetectObjective):
    """The detection loss, plus the squared error between the student's and the teacher's features."""

    training_size: Size
    """The size of the training pictures. `size` is that of the validation images."""
    boxed: int
    """How many pictures of a batch, from the first, have boxes for their defects."""
    teacher_weight: float

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        if targets.shape[2] != COMPONENTS:  # validation images have boxes alone
            return super().loss(raw, targets)
        found, projected, cells = raw[: self.boxed, :, :-COMPONENTS], raw[..., -COMPONENTS:], raw.shape[1]
        own = DetectObjective(self.network, self.training_size, self.plan).loss(
            found, targets[: self.boxed, cells:, :5]
        )
        return own + self.teacher_weight * functional.mse_loss(projected, targets[:, :cells])


def distil_base(roads: Dataset, steel: Dataset, generated: int, plan: Plan, checkpoint: Path) -> Weights:
    """Train the base weights from scratch on roads, steel strip and `generated` synthetic surfaces."""
    size, classes, rng = plan.size, (*roads.classes, *PAINTERS), np.random.default_rng(0)
    roads = replace(roads, classes=classes)
    pictures = {
        "roads": _training_pictures(roads, plan),
        "generated": [
            (pixels, np.array([(*s.corners, classes.index(s.label)) for s in shapes]).reshape(-1, 5))
            for pixels, shapes in (generated_surface(_GENERATED_SIDE, rng) for _ in range(generated))
        ],
        "steel": [(pixels, np.empty((0, 5))) for pixels in _in_fours(steel.subset("train"), rng)],
    }
    batches = DistillationBatches(_sources(pictures, _SHARES, plan, checkpoint.parent), classes, _BASE_SIZE, plan)
    spec = completed(ModelSpec(plan.model, len(classes), size))
    torch.manual_seed(plan.seed)
    detector = cast(CompactDetector, build(spec))
    objective = _FeatureDistillation(
        detector, size, plan, _BASE_SIZE, batches.batch_size - _SHARES["steel"], teacher_weight=1.5
    )
    tensors = Stage(_FeatureStudent(detector), plan, checkpoint).run(batches, objective, roads)
    return Weights(
        {name: tensor.half() if tensor.is_floating_point() else tensor for name, tensor in tensors.items()},
        RunMetadata(
            spec=spec,
            card=Card(task="detect", network=spec.name, classes=classes, input_size=size),
            images={sample.digest: "train" for dataset in (roads, steel) for sample in dataset.subset("train").samples},
            hardware=str(choose_hardware(plan.device)),
        ),
    )


def distil_roads(start: Weights, roads: Dataset, plan: Plan, checkpoint: Path) -> Weights:
    """Train a road detector further, on its boxes and the teacher's features of the same images."""
    size, detector = plan.size, cast(CompactDetector, start.network())
    pictures, shares = {"roads": _training_pictures(roads, plan)}, {"roads": plan.batch}
    batches = DistillationBatches(_sources(pictures, shares, plan, checkpoint.parent), roads.classes, size, plan)
    objective = _FeatureDistillation(detector, size, plan, size, batches.batch_size, teacher_weight=2.0)
    return Weights(Stage(_FeatureStudent(detector), plan, checkpoint).run(batches, objective, roads), start.metadata)


def _training_pictures(dataset: Dataset, plan: Plan) -> list[Labelled]:
    images = ImageDataset(dataset.subset("train"), plan.size)
    return [images.labelled(index) for index in range(len(images))]


def _sources(
    pictures: Mapping[str, Sequence[Labelled]], shares: Mapping[str, int], plan: Plan, work: Path
) -> list[Source]:
    """Pair each source's pictures with the teacher's maps, which are computed once and cached in `work`."""
    if not (kept := work / "teacher.safetensors").is_file():
        images = {name: [pixels for pixels, _ in labelled] for name, labelled in pictures.items()}
        write_tensors(kept, teacher_maps(images, choose_hardware(plan.device)), {})
    maps = read_state(kept)[0]
    return [Source(pictures[name], maps[name], share) for name, share in shares.items()]


def _in_fours(steel: Dataset, rng: np.random.Generator) -> list[Pixels]:
    """Join the images at random into 2 x 2 mosaics."""
    images = ImageDataset(steel, (_STEEL_SIDE, _STEEL_SIDE))
    fours = rng.permutation(len(images))[: len(images) // 4 * 4].reshape(-1, 2, 2)
    return [np.vstack([np.hstack([images.pixels(index) for index in row]) for row in four]) for four in fours]

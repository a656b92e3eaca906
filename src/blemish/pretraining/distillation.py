"""Training the base: the default detector learns boxes and the teacher's features at once."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from blemish.core.arrays import Pixels
from blemish.core.console import note
from blemish.data.dataset import Dataset
from blemish.data.marks import MARKS
from blemish.networks.base import Network
from blemish.networks.catalogue import DEFAULTS, Design, build, completed
from blemish.networks.compact import CompactDetector
from blemish.pretraining.lessons import SIZE, Lessons, Source
from blemish.pretraining.surfaces import generated_surface
from blemish.pretraining.teacher import CELL, COMPONENTS, teacher_maps
from blemish.runtime.model_file import Card
from blemish.training.augment import Labelled
from blemish.training.budget import Deadline
from blemish.training.feed import Images, turned_classes
from blemish.training.hardware import Hardware
from blemish.training.loop import Loop
from blemish.training.objectives import Detecting
from blemish.training.planning import input_size
from blemish.training.recipe import Recipe
from blemish.training.state import State
from blemish.training.weights import Origin, read_state, write_tensors

_SHARES = {"roads": 13, "generated": 9, "steel": 2}
_GENERATED_SIDE = 320
_STEEL_SIDE = 128
_TEACHER_WEIGHT = 1.5


class Student(Network):
    """`forward` gives the detector's values for each cell, then its guess at the teacher's."""

    def __init__(self, detector: CompactDetector) -> None:
        super().__init__()
        self.detector = detector
        self.imitate = nn.Sequential(nn.Linear(detector.trunk.widths[CELL], 192), nn.ReLU(), nn.Linear(192, COMPONENTS))

    def forward(self, images: Tensor) -> Tensor:
        levels = self.detector.levels(images)
        return torch.cat((self.detector.cells(levels), self.imitate(levels[CELL].flatten(2).mT)), 2)


@dataclass(frozen=True)
class Distilling:
    training: Detecting
    validating: Detecting
    metric = "map50"

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        found, imitated = raw[..., :-COMPONENTS], raw[..., -COMPONENTS:]
        if targets.shape[2] != COMPONENTS:  # validation images have boxes alone
            return self.validating.loss(found, targets)
        cells, boxed = raw.shape[1], -_SHARES["steel"]  # the steel's defects have no boxes
        imitation = functional.mse_loss(imitated, targets[:, :cells])
        return self.training.loss(found[:boxed], targets[:boxed, cells:, :5]) + _TEACHER_WEIGHT * imitation

    def accuracy(self, raw: Tensor, targets: Tensor) -> Tensor:
        return self.training.accuracy(raw, targets)

    def score(self, batches: Iterable[tuple[Tensor, Tensor]]) -> float:
        return self.validating.score((raw[..., :-COMPONENTS], targets) for raw, targets in batches)


def distil(
    roads: Dataset, steel: Dataset, recipe: Recipe, generated: int, work: Path, hardware: Hardware
) -> tuple[dict[str, Tensor], Origin]:
    """`recipe` gives the minutes and the roads' size. A stopped job goes on from `work`."""
    size, classes = input_size(recipe), (*roads.classes, *MARKS)
    roads = replace(roads, classes=classes)
    sources = _sources(Images(roads.part("train"), size), steel.part("train"), generated, work, hardware)
    lessons = Lessons(sources, turned_classes(classes, {"longitudinal": "transverse"}), recipe.seed)
    design = completed(Design(DEFAULTS["detect"], len(classes), size))
    torch.manual_seed(recipe.seed)
    detector = build(design)
    assert isinstance(detector, CompactDetector)
    state, checkpoint = State(Student(detector), recipe, hardware), work / "base-checkpoint.safetensors"
    if checkpoint.is_file():
        state.restore(checkpoint)
    objective = Distilling(Detecting(detector, SIZE, recipe), Detecting(detector, size, recipe))
    loop, done = Loop(state, lessons, Images(roads.part("val"), size), objective, recipe, hardware), state.progress.done
    end = time.monotonic() + 60 * (recipe.minutes or 0) * (1 - done)
    loop.run(Deadline(end, lambda _pace: 0.0, done), lambda: state.save(checkpoint))
    note(f"The base saw {state.progress.step * lessons.batch_size:,} pictures.")
    card = Card(task="detect", network=design.name, classes=classes, input_size=size)
    trained_on = (*roads.part("train").samples, *steel.part("train").samples)
    tensors = {name: t.half() if t.is_floating_point() else t for name, t in state.averaged.state_dict().items()}
    return (
        {name.removeprefix("detector."): tensor for name, tensor in tensors.items() if name.startswith("detector.")},
        Origin(design=design, card=card, images={s.digest: "train" for s in trained_on}, hardware=str(hardware)),
    )


def _sources(roads: Images, steel: Dataset, generated: int, work: Path, hardware: Hardware) -> list[Source]:
    classes, rng = roads.dataset.classes, np.random.default_rng(0)
    surfaces = (generated_surface(_GENERATED_SIDE, rng) for _ in range(generated))
    pictures: dict[str, list[Labelled]] = {
        "roads": [roads.labelled(index) for index in range(len(roads))],
        "generated": [
            (pixels, np.array([(*s.corners, classes.index(s.label)) for s in shapes]).reshape(-1, 5))
            for pixels, shapes in surfaces
        ],
        "steel": [(pixels, np.empty((0, 5))) for pixels in _in_fours(Images(steel, (_STEEL_SIDE, _STEEL_SIDE)), rng)],
    }
    if not (kept := work / "teacher.safetensors").is_file():
        images = {name: [pixels for pixels, _ in labelled] for name, labelled in pictures.items()}
        write_tensors(kept, teacher_maps(images, hardware), {})
    maps = read_state(kept)[0]
    return [Source(pictures[name], maps[name], share) for name, share in _SHARES.items()]


def _in_fours(images: Images, rng: np.random.Generator) -> list[Pixels]:
    fours = rng.permutation(len(images))[: len(images) // 4 * 4].reshape(-1, 2, 2)
    return [np.vstack([np.hstack([images.pixels(index) for index in row]) for row in four]) for four in fours]

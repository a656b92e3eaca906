"""One timed training of a road detector. A stopped one goes on from its checkpoint."""

import time
from pathlib import Path
from typing import cast

from msgspec.structs import replace
from torch import Tensor, nn

from blemish.core.logs import get_logger
from blemish.models.base import Network
from blemish.models.compact import CompactDetector
from blemish.training.budget import Deadline
from blemish.training.checkpoint import TrainState
from blemish.training.dataloader import AugmentedBatches, Batch
from blemish.training.dataset import ImageDataset
from blemish.training.hardware import choose_hardware
from blemish.training.plan import Plan
from blemish.training.tasks.detect import DetectObjective, DetectTraining
from blemish.training.trainer import Trainer

logger = get_logger(__name__)

_TURNS = {"longitudinal": "transverse"}
_COOLDOWN_SHARE = 0.15


class Student(Network):
    """A detector, with any extra layers that it needs only while it learns."""

    def __init__(self, detector: CompactDetector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> Tensor:
        return cast(Tensor, self.detector(images))

    def early_stages(self) -> list[nn.Module]:
        return self.detector.early_stages()


class _RoadBatches(AugmentedBatches):
    """The plan's strongly augmented batches, a third with quarter turns, and mild ones from `cooldown_from` on."""

    def __init__(self, images: ImageDataset, plan: Plan, cooldown_from: float) -> None:
        super().__init__(images, DetectTraining(), plan)
        turning = replace(plan.augmentation, quarter_turns=_TURNS, flip="both")
        mild = replace(plan.augmentation, zoom=0.2, mosaic=0.1, mixup=0.0)
        self._turning, self._cooldown = (
            AugmentedBatches(images, self.task, plan.changed(augmentation=each)) for each in (turning, mild)
        )
        self._cooldown_from = cooldown_from

    def batch(self, step: int) -> Batch:
        if time.monotonic() > self._cooldown_from:
            return self._cooldown.batch(step)
        return super().batch(step) if step % 3 else self._turning.batch(step)


def train_stage(
    student: Student, objective: DetectObjective, training: ImageDataset, validation: ImageDataset, checkpoint: Path
) -> Student:
    """Train for the minutes of the objective's plan, and return a copy of the student with its averaged weights."""
    plan, hardware = objective.plan, choose_hardware(objective.plan.device)
    state = TrainState(student, plan, hardware)
    if checkpoint.is_file():
        state.restore(checkpoint)
    if (done := state.progress.done) < 1:
        training.preload()
        seconds = 60 * (plan.minutes or 0)
        end = time.monotonic() + seconds * (1 - done)
        source = _RoadBatches(training, plan, end - _COOLDOWN_SHARE * seconds)
        trainer = Trainer(state, source, validation, source.task, objective, plan, hardware)
        trainer.run(Deadline(end, lambda _pace: 0.0, done), lambda: state.save(checkpoint))
    seen, score = state.progress.step * plan.batch, state.progress.history[-1]["val_map50"]
    logger.info(f"The {checkpoint.stem} model saw {seen:,} pictures, and scores a validation mAP50 of {score:.3f}.")
    return cast(Student, state.averaged)

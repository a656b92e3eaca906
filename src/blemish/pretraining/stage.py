"""One timed training with an objective of its own. A stopped one goes on from its checkpoint."""

import time
from pathlib import Path

from torch import Tensor, nn

from blemish.core.logs import get_logger
from blemish.data.dataset import Dataset
from blemish.models.base import Network
from blemish.models.compact import CompactDetector
from blemish.training.budget import Deadline
from blemish.training.checkpoint import TrainState
from blemish.training.dataloader import BatchSource
from blemish.training.dataset import ImageDataset
from blemish.training.hardware import choose_hardware
from blemish.training.plan import Plan
from blemish.training.tasks.base import Objective
from blemish.training.tasks.detect import DetectTraining
from blemish.training.trainer import Trainer

logger = get_logger(__name__)


class Student(Network):
    """A detector, with any extra layers that it needs only during distillation."""

    def __init__(self, detector: CompactDetector) -> None:
        super().__init__()
        self.detector = detector

    def early_stages(self) -> list[nn.Module]:
        return self.detector.early_stages()


class Stage:
    """One distillation under a time budget, which resumes from its checkpoint if there is one."""

    def __init__(self, student: Student, plan: Plan, checkpoint: Path) -> None:
        self._plan, self._checkpoint, self._hardware = plan, checkpoint, choose_hardware(plan.device)
        self._state = TrainState(student, plan, self._hardware)
        if checkpoint.is_file():
            self._state.restore(checkpoint)
        self.seconds = 60 * (plan.minutes or 0)
        self.end = time.monotonic() + self.seconds * (1 - self._state.progress.done)

    def run(self, source: BatchSource, objective: Objective, roads: Dataset) -> dict[str, Tensor]:
        """Train until the time is up, validating on `roads`, and return the detector's averaged weights."""
        state, validation = self._state, ImageDataset(roads.subset("val"), self._plan.size)
        trainer = Trainer(state, source, validation, DetectTraining(), objective, self._plan, self._hardware)
        trainer.run(Deadline(self.end, lambda _pace: 0.0, state.progress.done), lambda: state.save(self._checkpoint))
        logger.info(f"{self._checkpoint.parent.name} saw {state.progress.step * source.batch_size:,} pictures.")
        return state.averaged.get_submodule("detector").state_dict()

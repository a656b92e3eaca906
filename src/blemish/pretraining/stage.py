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
from blemish.training.config import Config
from blemish.training.dataset import BatchSource, ImageDataset
from blemish.training.hardware import choose_hardware
from blemish.training.objectives import Objective
from blemish.training.planner import input_size
from blemish.training.trainer import Trainer

logger = get_logger(__name__)


class Student(Network):
    """A detector, with whatever it needs only while it is taught."""

    def __init__(self, detector: CompactDetector) -> None:
        super().__init__()
        self.detector = detector

    def early_stages(self) -> list[nn.Module]:
        return self.detector.early_stages()


class Stage:
    def __init__(self, student: Student, recipe: Config, checkpoint: Path) -> None:
        self._recipe, self._checkpoint, self._hardware = recipe, checkpoint, choose_hardware(recipe.device)
        self._state = TrainState(student, recipe, self._hardware)
        if checkpoint.is_file():
            self._state.restore(checkpoint)
        self.seconds = 60 * (recipe.minutes or 0)
        self.end = time.monotonic() + self.seconds * (1 - self._state.progress.done)

    def run(self, source: BatchSource, objective: Objective, roads: Dataset) -> dict[str, Tensor]:
        """Returns the detector's weights."""
        state, validation = self._state, ImageDataset(roads.subset("val"), input_size(self._recipe))
        trainer = Trainer(state, source, validation, objective, self._recipe, self._hardware)
        trainer.run(Deadline(self.end, lambda _pace: 0.0, state.progress.done), lambda: state.save(self._checkpoint))
        logger.info(f"{self._checkpoint.parent.name} saw {state.progress.step * source.batch_size:,} pictures.")
        return state.averaged.get_submodule("detector").state_dict()

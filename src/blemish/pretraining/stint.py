"""One timed training with an objective of its own. A stopped one goes on from its checkpoint."""

import time
from pathlib import Path

from torch import Tensor, nn

from blemish.core.console import note
from blemish.data.dataset import Dataset
from blemish.networks.base import Network
from blemish.networks.compact import CompactDetector
from blemish.training.budget import Deadline
from blemish.training.feed import Batches, Images
from blemish.training.hardware import choose_hardware
from blemish.training.loop import Loop
from blemish.training.objectives import Objective
from blemish.training.planning import input_size
from blemish.training.recipe import Recipe
from blemish.training.state import State


class Student(Network):
    """A detector, with whatever it needs only while it is taught."""

    def __init__(self, detector: CompactDetector) -> None:
        super().__init__()
        self.detector = detector

    def early_stages(self) -> list[nn.Module]:
        return self.detector.early_stages()


class Stint:
    def __init__(self, student: Student, recipe: Recipe, checkpoint: Path) -> None:
        self._recipe, self._checkpoint, self._hardware = recipe, checkpoint, choose_hardware(recipe.device)
        self._state = State(student, recipe, self._hardware)
        if checkpoint.is_file():
            self._state.restore(checkpoint)
        self.seconds = 60 * (recipe.minutes or 0)
        self.end = time.monotonic() + self.seconds * (1 - self._state.progress.done)

    def run(self, feed: Batches, objective: Objective, roads: Dataset) -> dict[str, Tensor]:
        """Returns the detector's weights."""
        state, validation = self._state, Images(roads.part("val"), input_size(self._recipe))
        loop = Loop(state, feed, validation, objective, self._recipe, self._hardware)
        loop.run(Deadline(self.end, lambda _pace: 0.0, state.progress.done), lambda: state.save(self._checkpoint))
        note(f"{self._checkpoint.parent.name} saw {state.progress.step * feed.batch_size:,} pictures.")
        return state.averaged.get_submodule("detector").state_dict()

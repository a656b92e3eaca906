"""The tasks, as training sees them. All that differs between tasks while a network learns is in this package."""

from blemish.data.dataset import Dataset
from blemish.training.tasks.anomaly import AnomalyTraining
from blemish.training.tasks.base import TrainingTask
from blemish.training.tasks.classify import ClassifyTraining
from blemish.training.tasks.detect import DetectTraining

TRAINING_TASKS: dict[str, TrainingTask] = {
    "anomaly": AnomalyTraining(),
    "classify": ClassifyTraining(),
    "detect": DetectTraining(),
}
"""By the same names as `blemish.tasks.TASKS`. A data set goes to the first that suits it."""


def training_task_for(dataset: Dataset, good: str | None) -> TrainingTask:
    """Return the task that a data set calls for. `good` is the good class, if the user named one."""
    return next(task for task in TRAINING_TASKS.values() if task.suits(dataset, good))

"""The tasks, as training sees them. All that differs between tasks while a network learns is in this package."""

from blemish.core.results import TaskName
from blemish.data.dataset import Dataset
from blemish.training.tasks.anomaly import AnomalyTraining
from blemish.training.tasks.base import TrainingTask
from blemish.training.tasks.classify import ClassifyTraining
from blemish.training.tasks.detect import DetectTraining
from blemish.training.tasks.good_only import GoodOnlyClassifyTraining
from blemish.training.tasks.segment import SegmentTraining

TRAINING_TASKS: dict[str, TrainingTask] = {
    "anomaly": AnomalyTraining(),
    "classify": ClassifyTraining(),
    "detect": DetectTraining(),
    "segment": SegmentTraining(),
}
"""By the same names as `blemish.tasks.TASKS`."""


def training_task_for(dataset: Dataset, good: str | None, wanted: TaskName | None = None) -> TrainingTask:
    """Return the first task that suits a data set. `good` and `wanted` are the user's good class and task, if any."""
    anomaly, *others = TRAINING_TASKS.values()
    return next(task for task in (anomaly, GoodOnlyClassifyTraining(), *others) if task.suits(dataset, good, wanted))

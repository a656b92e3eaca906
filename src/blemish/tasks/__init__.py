"""The tasks, as a model file runs them. All that differs between tasks at prediction time is in this package."""

from typing import Any

from blemish.core.card import Card
from blemish.tasks.anomaly import AnomalyTask
from blemish.tasks.base import Task
from blemish.tasks.classify import ClassifyTask, GoodOnlyClassifyTask
from blemish.tasks.detect import DetectTask
from blemish.tasks.segment import SegmentTask

TASKS: dict[str, type[Task[Any]]] = {
    "classify": ClassifyTask,
    "detect": DetectTask,
    "anomaly": AnomalyTask,
    "segment": SegmentTask,
}


def task_for(card: Card) -> Task[Any]:
    """Return the task of the model that the card describes."""
    return GoodOnlyClassifyTask(card) if card.task == "classify" and card.good_only else TASKS[card.task](card)

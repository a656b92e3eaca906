"""Training on good parts alone: a classifier learns to tell them from the same parts with synthetic defects."""

from collections.abc import Sequence
from dataclasses import replace

from blemish.core.card import Card
from blemish.core.errors import BlemishError
from blemish.data.classes import ANOMALY, good_class, renamed
from blemish.data.dataset import Dataset
from blemish.training.plan import Framing
from blemish.training.tasks.classify import ClassifyTraining


class AnomalyTraining(ClassifyTraining):
    """Training on good parts alone. One class stands for every defect, known or not."""

    def suits(self, dataset: Dataset, good: str | None) -> bool:
        if not super().suits(dataset, good):
            return False
        trainable = {sample.label for sample in dataset.samples if sample.split in (None, "train")}
        return trainable == {good_class(dataset, good)}

    def prepare(self, dataset: Dataset, good: str | None) -> Dataset:
        good = str(good_class(dataset, good))
        if set(dataset.classes) - {good} == {"0", "1"}:
            raise BlemishError(
                f"The training images are all {good}, and the others are in the classes 0 and 1, of which one may be "
                f"good too. Say which, as in --classes {good},0={good},1=defect."
            )
        dataset = renamed(dataset, {name: name if name == good else ANOMALY for name in dataset.classes})
        return replace(dataset, classes=(good, ANOMALY))

    def learned_classes(self, dataset: Dataset) -> Sequence[str]:
        return dataset.classes[:1]

    def fewest_classes(self) -> int:
        return 1

    def synthetic_share(self, good: str | None, is_compact: bool) -> float:
        return 0.6

    def complete_card(self, card: Card, training: Dataset, framing: Framing) -> Card:
        return card.changed(good_only=True)

    def cautions(self) -> list[str]:
        return [
            "There are only good parts to train on, so the model learns from generated defects, and passes or asks for "
            "review. Its escape rate is known only as far as real defects are tested."
        ]

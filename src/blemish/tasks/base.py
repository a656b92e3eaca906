"""What every task offers to prediction, calibration, evaluation and reports."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from blemish.core.arrays import Floats, Ints, Size, Window
from blemish.core.boxes import Boxes
from blemish.core.card import Calibration, Card, Rules
from blemish.core.errors import BlemishError
from blemish.core.heat_maps import HeatMap
from blemish.core.results import Result
from blemish.data.dataset import Sample
from blemish.data.suspects import Suspect
from blemish.metrics.intervals import Interval

Prediction = TypeVar("Prediction")
"""A task's answer for one image, such as class probabilities or boxes. Only the task looks inside it."""

Minimiser = Callable[[Callable[[Calibration], float], tuple[float, float]], Calibration]
"""Takes a loss and the range of offsets to try, and returns the calibration with the least loss."""


class Outline(NamedTuple):
    """A defect's polygon, (N, 2), with its width and the error that this may have, all in pixels."""

    polygon: Floats
    width: float
    width_error: float


class Scored(NamedTuple, Generic[Prediction]):
    """A labelled image with what the model made of it."""

    sample: Sample
    prediction: Prediction
    result: Result


@dataclass(frozen=True)
class Mistake:
    """An image that the model got wrong, with a few words on how."""

    sample: Sample
    result: Result
    summary: str


@dataclass(kw_only=True)
class Scores:
    """How well predictions match labels."""

    figures: dict[str, float] = field(default_factory=dict)
    """The headline figures by name, such as `accuracy` or `map50`."""
    intervals: dict[str, Interval] = field(default_factory=dict)
    """The 95% interval of each headline figure."""
    per_class: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """Each class's count and figures. A figure is None where the class has no examples."""
    confusion: list[list[int]] | None = None
    """Counts of images, with the true class in rows and the predicted one in columns."""
    box_confusion: list[list[int]] | None = None
    """Counts of boxes, laid out like `confusion`, with a last column for missed boxes and a last row for false ones."""
    voc: dict[str, float] | None = None
    """The YOLOv4-CBAM paper's measures: all-point mAP, and precision, recall and F1 at score 0.5."""
    curves: dict[str, Floats] = field(default_factory=dict)
    """Each class's precision at 101 even steps of recall."""
    mistakes: list[Mistake] = field(default_factory=list)
    """The images that the model got wrong, with the worst first."""
    notes: list[str] = field(default_factory=list)
    """Cautions for whoever reads the figures."""


class Task(ABC, Generic[Prediction]):
    """One kind of model. An instance belongs to one model's card, holds nothing else, and is cheap to make."""

    title: ClassVar[str]
    """Its name in a heading, such as "detection"."""
    risk_meaning: ClassVar[str]
    """What the risk is, in words."""
    unit: ClassVar[str]
    """What is counted for each class: "images", "boxes" or "defects"."""
    metric: ClassVar[str]
    """The figure that validation and the INT8 gate go by."""
    class_figures: ClassVar[tuple[str, ...]]
    """The figures that reports show for each class."""
    study_figures: ClassVar[tuple[str, ...]]
    """The columns of a study's table, unless the study names its own."""
    least_agreement: ClassVar[float]
    """The `agreement` with the float model that an INT8 model must reach."""
    is_good_only: ClassVar[bool] = False
    """Whether the model knows good parts rather than defects. Good parts then limit its pass threshold."""
    most_defect_novelty: ClassVar[float] = 1.5
    """The highest novelty that is put down to a defect. Training images with defects leave little room for more."""
    has_heat_map: ClassVar[bool] = False
    """Whether its results have heat maps."""
    has_mask: ClassVar[bool] = False
    """Whether its results have masks, and its detections outlines and measurements."""
    highest_pass: ClassVar[float] = math.inf
    """The highest that the pass threshold may be, for a task that keeps some risks for review."""
    defects_tested_by: ClassVar[str] = "validation"
    """What kind of parts the risks of defects come from, in a sentence about the thresholds."""
    catch_all_class: ClassVar[str | None] = None
    """The class, if any, that stands for every kind of defect."""

    def __init__(self, card: Card) -> None:
        self.card = card

    @property
    def can_pass(self) -> bool:
        """Whether any image could pass."""
        return True

    @property
    def crop(self) -> Window | None:
        """The area of an image that the network is shown, or None for the whole image."""
        return None

    @property
    @abstractmethod
    def decision_boundary(self) -> float | None:
        """The risk at which the model starts to see a defect. Nothing at or above it passes; nothing below it fails.

        It is None where the risk is no probability, so that only the thresholds give it a meaning.
        """

    @property
    def defect_from(self) -> float:
        """The risk from which the model takes an image to show a defect, and not merely to be in doubt."""
        boundary = self.decision_boundary
        return self.card.thresholds.pass_below if self.is_good_only or boundary is None else boundary

    def check_rules(self, rules: Rules) -> None:
        """Raise a `BlemishError` for a rule that this model cannot apply."""
        if (rules.allow or rules.mm_per_pixel) and not self.has_mask:
            raise BlemishError(
                f"A model for {self.title} measures nothing, so it takes no --allow or --mm-per-pixel. Train one on "
                "masks or polygons, with --task segment."
            )

    # Prediction

    @abstractmethod
    def decode(self, outputs: Sequence[Floats], size: Size, min_score: float, is_tile: bool) -> Prediction:
        """Turn the network's outputs for one view into an uncalibrated prediction, in pixels of `size`.

        Whatever would score under `min_score` once calibrated may be left out.
        """

    @abstractmethod
    def merge_tiles(self, tiles: Sequence[tuple[Prediction, Window]], size: Size, scale: Floats) -> Prediction:
        """Merge the tiles' uncalibrated predictions into the image's. `scale`, (2,), enlarges them to its `size`."""

    @abstractmethod
    def calibrate(self, prediction: Prediction) -> Prediction:
        """Apply the card's score calibration and the factory's rules."""

    @abstractmethod
    def risk(self, prediction: Prediction) -> float:
        """Return the figure that the thresholds apply to: from 0 to 1, where higher is worse."""

    @abstractmethod
    def describe(self, prediction: Prediction, result: Result, passes: bool, min_score: float | None) -> None:
        """Fill in the result's `label`, `score` and `detections`. `passes` says that the risk is low enough."""

    def explains_novelty(self, prediction: Prediction, novelty: float) -> bool:
        """Return whether a defect, and not another product, is a likely cause of a clear view's novelty."""
        return novelty <= self.most_defect_novelty

    def heat_map(self, prediction: Prediction) -> HeatMap | None:
        """Return the prediction's heat map, or None for a task that makes none."""
        return None

    def located(self, prediction: Prediction) -> tuple[Boxes, list[Outline]]:
        """Return a box around each defect, and an outline for each if the task makes them."""
        raise NotImplementedError

    # Comparing with labels

    def is_defective(self, sample: Sample) -> bool:
        """Return whether a sample's labels, in the model's classes, make it a part that should not pass."""
        return any(label != self.card.good_class for label in sample.labels)

    @abstractmethod
    def score(self, images: Sequence[Scored[Prediction]], classes: Sequence[str]) -> Scores:
        """Score predictions against the labels of the given classes, and list the mistakes."""

    @abstractmethod
    def suspects(self, sample: Sample, original: Sample, prediction: Prediction) -> Iterator[Suspect]:
        """Yield the labels that the prediction casts doubt on. `original` also has those of classes the model lacks."""

    @abstractmethod
    def fit_calibration(
        self, samples: Sequence[Sample], predictions: Sequence[Prediction], minimise: Minimiser
    ) -> tuple[Card, list[Prediction]]:
        """Fit the score calibration to validation images, predicted under the neutral one.

        Returns the card with that calibration and its validation figures, and the predictions under it.
        """

    @abstractmethod
    def agreement(self, reference: Sequence[Prediction], other: Sequence[Prediction]) -> float:
        """Return how well one network's uncalibrated predictions match this model's own, from 0 to 1."""


def group_numbers(images: Sequence[Scored[Prediction]]) -> Ints:
    """Return a number from 0 for each image, (N,), which images of one group share."""
    return np.unique([image.sample.group or image.sample.name for image in images], return_inverse=True)[1]

"""What every task offers to the planner, the data loader, the trainer and Grad-CAM."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import ClassVar, Protocol

import numpy as np
from torch import Tensor

from blemish.core.arrays import Size
from blemish.core.card import Card
from blemish.core.results import TaskName
from blemish.data.dataset import Dataset, Sample
from blemish.data.sizes import natural_size
from blemish.models.base import Network
from blemish.models.registry import ModelSpec, Options
from blemish.training.augment import Labelled
from blemish.training.config import Config
from blemish.training.dataset import ImageDataset
from blemish.training.hardware import Hardware
from blemish.training.plan import Augmentation, Framing, Plan


class Objective(Protocol):
    """A loss, and the figure that validation goes by. `raw` is a network's output, and `targets` a batch's."""

    @property
    def metric(self) -> str:
        """The name of the figure that `score` returns."""
        ...

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        """Return one batch's loss, as a scalar."""
        ...

    def accuracy(self, raw: Tensor, targets: Tensor) -> Tensor:
        """Return one batch's accuracy as a scalar, or NaN where the task has none that is cheap."""
        ...

    def score(self, batches: Iterable[tuple[Tensor, Tensor]]) -> float:
        """Return the figure for a whole split, from each batch's raw outputs and targets."""
        ...


class TrainingTask(ABC):
    """One kind of model to train. An instance holds no state."""

    labels: ClassVar[TaskName]
    """The kind of labels that it learns from, which is also the kind of network that it needs."""
    default_model: ClassVar[str]
    default_minutes: ClassVar[float]
    default_rotation: ClassVar[float]
    """The largest rotation in augmentation, in degrees either way."""
    usual_side: ClassVar[int]
    """The side of a square with as many pixels as the default input."""
    paper_classes: ClassVar[int]
    """How many classes its paper has, for listing the networks' sizes."""
    paper_split: ClassVar[tuple[int, int]]
    """Its paper holds out one image in this many for test, and one in this many of the rest for validation."""
    scoring_seconds: ClassVar[float] = 0.0
    """How long comparing one prediction with its labels takes, for the time budget."""
    uses_layer_cam: ClassVar[bool] = False
    """Grad-CAM weighs each position, not each channel, in all feature maps but the last."""
    crop_side: ClassVar[int] = 2**16
    """The longest side of a training picture, for a task that learns from crops of the input."""
    rate_from_base: ClassVar[float] = 0.6
    """The factor on the usual learning rate when training starts from the base weights."""

    # The data

    def suits(self, dataset: Dataset, good: str | None, wanted: TaskName | None) -> bool:
        """Return whether this is the task for a data set. `wanted` is that of the user's task or network, if any."""
        return dataset.task == self.labels

    @abstractmethod
    def prepare(self, dataset: Dataset, good: str | None) -> Dataset:
        """Return the data set under the classes that the model will have, or refuse one that cannot be learned."""

    @abstractmethod
    def good_class(self, dataset: Dataset, wanted: str | None) -> str | None:
        """Return the class of parts without defects, if there is one. `wanted` is the user's choice."""

    def learned_classes(self, dataset: Dataset) -> Sequence[str]:
        """Return the classes that must be learned from real examples."""
        return dataset.classes

    def fewest_classes(self) -> int:
        """Return how many of the learned classes need training examples."""
        return 1

    def adjusted_split(self, given: Dataset, split: Dataset, trained: Collection[str]) -> Dataset:
        """Change an automatic `split` of the `given` data. `trained` are the starting model's image digests."""
        return split

    @abstractmethod
    def views(self, dataset: Dataset, framing: Framing) -> Dataset:
        """Return the images as the network sees them: whole, cut to the region of interest, or in tiles."""

    # The plan

    @abstractmethod
    def check_config(self, config: Config, dataset: Dataset) -> None:
        """Refuse settings that make no sense for this task or these images."""

    def natural_size(self, views: Dataset) -> Size:
        """Return the default network's input size for these views."""
        return natural_size(views, self.usual_side)

    def choose_tile(self, dataset: Dataset, earlier: Card | None, may_shrink: bool) -> int:
        """Return a tile's long side, or 0 for no tiles. `may_shrink` says that the planner picks the input size."""
        return 0

    def network_options(self, options: Options, config: Config, training: Dataset, size: Size) -> Options:
        """Return the network's options, completed from the training views."""
        return options

    @abstractmethod
    def cpu_batch(self, training: Dataset, size: Size) -> int:
        """Return the batch size of the default network on a CPU."""

    def default_augmentation(self, classes: Sequence[str]) -> dict[str, float]:
        """Return the rotation, and any other strength in which this task differs from the rest."""
        return {"rotation": self.default_rotation}

    def usable_augmentation(self, augmentation: Augmentation) -> Augmentation:
        """Return the augmentation without the changes that this task cannot learn from."""
        return augmentation

    def synthetic_share(self, good: str | None, is_compact: bool) -> float:
        """Return the share of good images that get a synthetic defect."""
        return 0.0

    def complete_card(self, card: Card, training: Dataset, framing: Framing) -> Card:
        """Return the card with the fields that only this task sets."""
        return card

    def summary(self, plan: Plan) -> list[str]:
        """Return sentences that tell the user what the model will do."""
        return []

    def cautions(self) -> list[str]:
        """Return sentences about the model's limits, for the report."""
        return []

    # Learning

    @abstractmethod
    def augment(self, sample: Sample, images: Iterator[Labelled], plan: Plan, rng: np.random.Generator) -> Labelled:
        """Return one training picture. `images` yields that of `sample` first, and then random others."""

    @abstractmethod
    def targets(self, classes: Sequence[str], samples: Sequence[Sample], pictures: Sequence[Labelled]) -> Tensor:
        """Return a batch's targets, with one row for each picture."""

    @abstractmethod
    def objective(self, network: Network, spec: ModelSpec, plan: Plan) -> Objective:
        """Return the loss and the validation figure for this network."""

    def complete(
        self, network: Network, card: Card, dataset: Dataset, views: Sequence[ImageDataset], hardware: Hardware
    ) -> list[float]:
        """Fit whatever gradient descent does not, given the training and the validation views.

        Return the cross-fitted risks of defective training parts, which count as validation parts do.
        """
        return []

    def pixels_in_training(self, size: Size) -> int:
        """Return how many pixels a training picture has, for an input of this size."""
        return min(self.crop_side, size[0]) * min(self.crop_side, size[1])

    def views_to_complete(self, dataset: Dataset, size: Size, tiles: int) -> int:
        """Return how many views `complete` runs the network on, for the time budget. An image has `tiles` views."""
        return 0

    def explained_score(self, network: Network, raw: Tensor, card: Card) -> Tensor:
        """Return the scalar whose gradient Grad-CAM follows, from the raw output for one image."""
        return raw.max()

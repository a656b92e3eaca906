"""Training on good parts, and at most a few defective ones. Targets are the boxes of synthetic defects, (B, M, 5)."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from blemish.core.arrays import Size
from blemish.core.card import Card
from blemish.core.errors import BlemishError
from blemish.core.results import TaskName
from blemish.data.classes import good_class
from blemish.data.dataset import Dataset, Sample, Split
from blemish.data.sizes import typical_size
from blemish.data.split import lot, some
from blemish.data.structural_defects import detailed_places, square_near, with_any_defects
from blemish.inference.tiling import windows
from blemish.models.anomaly import CELL, CompactAnomaly
from blemish.models.base import Network, cell_centres
from blemish.models.registry import ModelSpec
from blemish.training.anomaly_fitting import MOST_CELLS, fit_anomaly_network
from blemish.training.augment import Labelled, augment_image
from blemish.training.config import Config
from blemish.training.dataset import ImageDataset
from blemish.training.hardware import Hardware
from blemish.training.plan import Framing, Plan
from blemish.training.tasks.base import Objective, TrainingTask
from blemish.training.tasks.detect import padded_boxes
from blemish.training.tasks.good_only import as_good_and_anomaly, trainable
from blemish.training.views import cropped, with_tiling

_FEW_DEFECTS = 20
"""With up to this many defective images, none is held out, and this task is chosen over a classifier."""
_FEWEST_GOOD, _GOOD_PER_DEFECT = 30, 4
_VALIDATION_PARTS = 40
_MOST_VIEWS = 1200
_MOST_SHRINKING, _TILE_SHRINKING = 3.0, 2.5
_LONGEST_STRIP = 4.0
_DETAILED_SHARE = 0.7
_HARD_CELLS_PER_IMAGE = 4


class AnomalyObjective:
    """Logistic loss on the head's logits: for the best cells in each box, and the worst cells outside all boxes."""

    metric = "specificity"
    """The share of cells that the head leaves alone. Validation images are all good."""

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        logits, (rows, columns) = raw[:, 0].flatten(1), raw.shape[2:]
        centres = cell_centres((columns * CELL, rows * CELL), (CELL,), device=raw.device)[:, :2]
        is_box, corners = targets[..., 4] >= 0, targets[..., None, :4]
        outside = torch.maximum(corners[..., :2] - centres, centres - corners[..., 2:]).amax(3)  # (B, M, cells)
        is_near = ((outside < 1.2 * CELL) & is_box[..., None]).any(1)
        sound = functional.softplus(logits).masked_fill(is_near, 0).flatten()
        # A box may hold a thin slanting line, so only as many cells must fire as its length promises.
        ranked = logits[:, None].masked_fill(outside > CELL / 2, -20).sort(2, descending=True).values
        due = (targets[..., 2:4] - targets[..., :2]).amax(2, keepdim=True) / (1.2 * CELL)
        counts = (torch.arange(ranked.shape[2], device=raw.device) < due.clamp(min=1)) & is_box[..., None]
        missed = (functional.softplus(-ranked) * counts).sum() / counts.sum().clamp(min=1)
        return missed + sound.topk(min(len(sound), _HARD_CELLS_PER_IMAGE * len(raw))).values.mean()

    def accuracy(self, raw: Tensor, targets: Tensor) -> Tensor:
        return raw.new_full((), torch.nan)

    def score(self, batches: Iterable[tuple[Tensor, Tensor]]) -> float:
        return float(torch.cat([raw[:, 0] < 0 for raw, _ in batches]).float().mean())


class AnomalyTraining(TrainingTask):
    """Training on good parts. One class stands for every defect, known or not.

    Gradient descent sees only good images with synthetic defects. Real defects come in afterwards, in `complete`.
    """

    labels = "anomaly"
    default_model = "repvgg-bank-s"
    default_minutes = 2.0
    default_rotation = 0.0
    usual_side = 448
    paper_classes = 2
    paper_split = (10, 5)
    crop_side = 128
    rate_from_base = 0.2

    def suits(self, dataset: Dataset, good: str | None, wanted: TaskName | None) -> bool:
        if wanted is not None or dataset.has_boxes or (good := good_class(dataset, good)) is None:
            return wanted == self.labels
        labels = [sample.label for sample in trainable(dataset)]
        sound, defects = labels.count(good), len(labels) - labels.count(good)
        return not defects or (defects <= _FEW_DEFECTS and sound >= max(_FEWEST_GOOD, _GOOD_PER_DEFECT * defects))

    def prepare(self, dataset: Dataset, good: str | None) -> Dataset:
        if (good := good_class(dataset, good)) is None:
            raise BlemishError(
                f"An anomaly model learns from good parts. Say with --good which class they are: "
                f"{', '.join(dataset.classes)}."
            )
        return as_good_and_anomaly(dataset, good)

    def good_class(self, dataset: Dataset, wanted: str | None) -> str | None:
        return dataset.classes[0]

    def learned_classes(self, dataset: Dataset) -> Sequence[str]:
        return dataset.classes[:1]

    def adjusted_split(self, given: Dataset, split: Dataset, trained: Collection[str]) -> Dataset:
        """Train on all of a few defects, which cross-fitting tests anyway, and hold out enough good parts.

        The pass threshold is about the highest risk among the validation parts, so a handful would set it too low.
        """
        held_out = {sample.group for sample in given.samples if sample.split in ("val", "test")}
        defects = [sample for sample in trainable(given) if sample.label != given.classes[0]]
        flawed, moved = {sample.group for sample in defects} - held_out, dict[str, Split]()
        if len(defects) <= _FEW_DEFECTS:
            moved = dict.fromkeys(flawed, "train")
        if not given.subset("val").samples:
            training, validation = ({s.group for s in split.subset(name).samples} - flawed for name in ("train", "val"))
            wanted = min(_VALIDATION_PARTS, (len(training) + len(validation)) // 3) - len(validation)
            free = training - held_out - {sample.group for sample in split.samples if sample.digest in trained}
            moved |= dict.fromkeys(sorted(free, key=lambda group: lot(group, 0))[: max(0, wanted)], "val")
        return split.with_samples(replace(s, split=moved.get(s.group, s.split)) for s in split.samples)

    def views(self, dataset: Dataset, framing: Framing) -> Dataset:
        """Return the good images, or all their tiles. More than about a thousand would add only time."""
        good = dataset.with_samples(sample for sample in dataset.samples if sample.label == dataset.classes[0])
        if not (tile := framing.tile) or not good.samples:
            return some(good, _MOST_VIEWS)
        # Images differ more than neighbouring tiles do, so where there are too many tiles, every other one goes first.
        count = len(windows(typical_size(good), tile))
        step = 2 if count * len(good.samples) > _MOST_VIEWS else 1
        chosen = some(good, math.ceil(_MOST_VIEWS * step / count)).samples
        return good.with_samples(cropped(one, window) for one in chosen for window in windows(one.size, tile)[::step])

    def check_config(self, config: Config, dataset: Dataset) -> None:
        if config.copies:
            raise BlemishError("The setting `copies` is for classifiers. Remove it.")

    def choose_tile(self, dataset: Dataset, earlier: Card | None, may_shrink: bool) -> int:
        """Tile a long strip, or a frame that would shrink so far that a small defect vanishes."""
        size = typical_size(dataset)
        if earlier and earlier.image_size:
            return max(earlier.image_size) if math.prod(size) >= (earlier.tile_from or math.inf) else 0
        is_large = math.sqrt(math.prod(size)) > _MOST_SHRINKING * self.usual_side
        if may_shrink and (is_large or max(size) > _LONGEST_STRIP * min(size)):
            return max(64, min(*size, round(_TILE_SHRINKING * self.usual_side)))
        return 0

    def cpu_batch(self, training: Dataset, size: Size) -> int:
        return 24

    def complete_card(self, card: Card, training: Dataset, framing: Framing) -> Card:
        return with_tiling(card, training, framing.tile)

    def summary(self, plan: Plan) -> list[str]:
        tiles = f" Images are cut into tiles of {plan.tile} pixels." * bool(plan.tile)
        return [f"The model learns what {plan.good} parts look like, and calls any defect `anomaly`.{tiles}"]

    def augment(self, sample: Sample, images: Iterator[Labelled], plan: Plan, rng: np.random.Generator) -> Labelled:
        """Return a small square of the image, with up to two synthetic defects. Squares favour the part's detail."""
        pixels = next(images)[0]
        side = min(self.crop_side, *plan.size)
        place = detailed_places(pixels, 1, rng)[0] if rng.random() < _DETAILED_SHARE else rng.random(2) * plan.size
        square = square_near(pixels, place + rng.uniform(-side / 3, side / 3, 2), side)
        square = augment_image(square, plan.augmentation, rng)
        donor = square_near(pixels, rng.random(2) * plan.size, side)
        marked, shapes = with_any_defects(square, donor, int(rng.integers(3)), rng)
        return marked, np.array([(*shape.corners, 1) for shape in shapes]).reshape(-1, 5)

    def targets(self, classes: Sequence[str], samples: Sequence[Sample], pictures: Sequence[Labelled]) -> Tensor:
        return padded_boxes([boxes for _, boxes in pictures])

    def objective(self, network: Network, spec: ModelSpec, plan: Plan) -> Objective:
        return AnomalyObjective()

    def views_to_complete(self, dataset: Dataset, size: Size, tiles: int) -> int:
        most, defects = MOST_CELLS * CELL**2 // math.prod(size), dataset.subset("train").counts()[dataset.classes[1]]
        good = (min(most, tiles * dataset.subset(split).counts()[dataset.classes[0]]) for split in ("train", "val"))
        return sum(good) + 2 * tiles * defects

    def complete(
        self, network: Network, card: Card, dataset: Dataset, views: Sequence[ImageDataset], hardware: Hardware
    ) -> list[float]:
        assert isinstance(network, CompactAnomaly)
        return fit_anomaly_network(network, card, dataset, views, hardware)

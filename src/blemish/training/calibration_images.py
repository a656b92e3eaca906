"""What a trained network still needs before it may pass a part: thresholds, and a sense of the familiar."""

from dataclasses import dataclass
from pathlib import Path

from blemish.calibration.ood import fit_ood_statistics
from blemish.calibration.scores import calibrated
from blemish.core.arrays import Pixels, Size
from blemish.core.card import Card
from blemish.data.dataset import Dataset
from blemish.data.split import lot, some
from blemish.deploy.torch_engine import torch_engine
from blemish.inference.engine import Engine
from blemish.inference.model import Model
from blemish.inference.model_file import MODEL_FILE
from blemish.inference.tiling import windows
from blemish.training.config import Config
from blemish.training.dataset import ImageDataset
from blemish.training.hardware import Hardware
from blemish.training.views import tile_size, views
from blemish.training.weights import Weights

SHOWN_IMAGES = 600

_MOST_SHOWN_BYTES = 300 * 2**20


@dataclass(frozen=True)
class Shown:
    """Training images as the network sees them, in a fixed random order."""

    pixels: list[Pixels]
    groups: list[str]
    per_image: int
    """Tiles in an image, or 1."""


def tiles_per_image(dataset: Dataset, recipe: Config) -> int:
    tile, sampled = tile_size(recipe), some(dataset, 50).samples
    return round(sum(len(windows(sample.size, tile)) for sample in sampled) / len(sampled)) if tile else 1


def shown_images(dataset: Dataset, recipe: Config, size: Size) -> Shown:
    count = min(SHOWN_IMAGES, max(32, _MOST_SHOWN_BYTES // (3 * size[0] * size[1])))
    frames = some(dataset.subset("train"), count // (4 if recipe.tile else 1))
    seen = views(frames, recipe)
    seen = seen.with_samples(sorted(seen.samples, key=lambda sample: lot(f"{sample.name}{sample.window}", -1))[:count])
    images = ImageDataset(seen, size)
    pixels = [images.pixels(index) for index in range(len(images))]
    return Shown(pixels, [sample.group for sample in seen.samples], tiles_per_image(dataset, recipe))


def with_ood_statistics(card: Card, engine: Engine, shown: Shown) -> Card:
    return card.changed(familiar=fit_ood_statistics(engine, shown.pixels, shown.groups))


def judged_in_pytorch(weights: Weights, dataset: Dataset, recipe: Config, hardware: Hardware) -> Card:
    """For a run that stops at its weights, so that it can be exported where its data is not."""
    card, validation = weights.metadata.card, dataset.subset("val").samples
    engine = torch_engine(weights.network(), card.input_size, hardware.device)
    card = calibrated(card, validation, Model(card, engine, Path(MODEL_FILE)).find_all(validation))
    return with_ood_statistics(card, engine, shown_images(dataset, recipe, card.input_size))

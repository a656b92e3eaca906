"""What a trained network still needs before it may pass a part: thresholds, and a sense of the familiar."""

from dataclasses import dataclass
from pathlib import Path

from blemish.core.arrays import Pixels, Size
from blemish.data.dataset import Dataset
from blemish.data.split import lot, some
from blemish.evaluation.familiar import fit_familiar
from blemish.evaluation.scoring import find_all
from blemish.runtime.engine import Engine
from blemish.runtime.model import Model
from blemish.runtime.model_file import MODEL_FILE, Card
from blemish.runtime.tiling import windows
from blemish.training.calibration import calibrated
from blemish.training.engines import torch_engine
from blemish.training.feed import Images
from blemish.training.hardware import Hardware
from blemish.training.recipe import Recipe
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


def tiles_per_image(dataset: Dataset, recipe: Recipe) -> int:
    tile, sampled = tile_size(recipe), some(dataset, 50).samples
    return round(sum(len(windows(sample.size, tile)) for sample in sampled) / len(sampled)) if tile else 1


def shown_images(dataset: Dataset, recipe: Recipe, size: Size) -> Shown:
    count = min(SHOWN_IMAGES, max(32, _MOST_SHOWN_BYTES // (3 * size[0] * size[1])))
    frames = some(dataset.part("train"), count // (4 if recipe.tile else 1))
    seen = views(frames, recipe)
    seen = seen.with_samples(sorted(seen.samples, key=lambda sample: lot(f"{sample.name}{sample.window}", -1))[:count])
    images = Images(seen, size)
    pixels = [images.pixels(index) for index in range(len(images))]
    return Shown(pixels, [sample.group for sample in seen.samples], tiles_per_image(dataset, recipe))


def with_familiar(card: Card, engine: Engine, shown: Shown) -> Card:
    return card.changed(familiar=fit_familiar(engine, shown.pixels, shown.groups))


def judged_in_pytorch(weights: Weights, dataset: Dataset, recipe: Recipe, hardware: Hardware) -> Card:
    """For a run that stops at its weights, so that it can be exported where its data is not."""
    card, validation = weights.origin.card, dataset.part("val").samples
    engine = torch_engine(weights.network(), card.input_size, hardware.device)
    card = calibrated(card, validation, find_all(Model(card, engine, Path(MODEL_FILE)), validation))
    return with_familiar(card, engine, shown_images(dataset, recipe, card.input_size))

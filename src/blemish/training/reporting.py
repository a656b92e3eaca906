"""What a run's report says about its training."""

from pathlib import Path

import numpy as np

from blemish.data.dataset import SPLITS, Dataset, Shape
from blemish.data.split import some
from blemish.report.model_report import TrainingStory
from blemish.report.pages import Thumbnail, jpeg_uri
from blemish.training.config import Config
from blemish.training.dataset import AugmentedBatches, ImageDataset, balancing_weights
from blemish.training.offline_augment import is_copy
from blemish.training.run import Run
from blemish.training.views import views
from blemish.training.weights import RunMetadata

_PREVIEWS = 12


def training_story(run: Run, recipe: Config, metadata: RunMetadata, dataset: Dataset, account: str) -> TrainingStory:
    history, training = run.history, dataset.subset("train")
    start = Path(recipe.start).name if recipe.start else "pretrained weights" if recipe.pretrained else "random weights"
    facts = {
        "Export": account,
        "Training": f"{history[-1]['epoch']:.1f} epochs in {history[-1]['seconds'] / 60:.1f} minutes "
        f"on {metadata.hardware}, from {start}, with seed {recipe.seed}",
        "Weights kept": f"the best on validation, from epoch {metadata.best_epoch:.1f}"
        if recipe.keep_best
        else "the last",
    }
    counts = {split.capitalize(): dataset.subset(split).counts() for split in SPLITS}
    counts["Train"] = training.with_samples(sample for sample in training.samples if not is_copy(sample)).counts()
    drawn = dict.fromkeys(dataset.classes, 0.0)
    for sample, weight in zip(training.samples, balancing_weights(training, recipe.balance), strict=True):
        for label in sample.labels:
            drawn[label] += weight
    counts["Train, balanced (an epoch)"] = {name: round(count) for name, count in drawn.items()}
    return TrainingStory(history, facts, counts, _preview(training, recipe, metadata))


def _preview(training: Dataset, recipe: Config, metadata: RunMetadata) -> list[Thumbnail]:
    shown, size = some(views(some(training, _PREVIEWS), recipe), _PREVIEWS), metadata.spec.input_size
    source, rng = AugmentedBatches(ImageDataset(shown, size), recipe), np.random.default_rng(recipe.seed)
    preview, names = [], (*training.classes, "generated")
    for index, sample in enumerate(shown.samples):
        pixels, boxes = source.augmented(index, rng)
        shapes = [Shape(names[int(label)], x0, y0, x1, y1) for x0, y0, x1, y1, label in boxes.tolist()]
        preview.append(Thumbnail(jpeg_uri(pixels), size, sample.label or "", truth=shapes))
    return preview

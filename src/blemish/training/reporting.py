"""What a run's report says about its training."""

from pathlib import Path

import numpy as np

from blemish.data.dataset import SPLITS, Dataset, Shape
from blemish.data.formats.annotation import masked
from blemish.data.masks import regions
from blemish.data.split import some
from blemish.report.model_report import TrainingSummary
from blemish.report.pages import Thumbnail, jpeg_uri
from blemish.training.dataloader import AugmentedBatches, balancing_weights
from blemish.training.dataset import ImageDataset
from blemish.training.offline_augment import is_copy
from blemish.training.plan import Plan
from blemish.training.preparation import TrainingData
from blemish.training.run import Run
from blemish.training.tasks.base import TrainingTask
from blemish.training.weights import RunMetadata

_PREVIEWS = 12


def training_summary(run: Run, plan: Plan, metadata: RunMetadata, data: TrainingData, account: str) -> TrainingSummary:
    """Collect the curves, facts, class counts and augmented samples. `account` says how the model was exported."""
    dataset = data.dataset
    history, training = run.history, dataset.subset("train")
    start = Path(plan.start).name if plan.start else "pretrained weights" if plan.pretrained else "random weights"
    facts = {
        "Export": account,
        "Training": f"{history[-1]['epoch']:.1f} epochs in {history[-1]['seconds'] / 60:.1f} minutes "
        f"on {metadata.hardware}, from {start}, with seed {plan.seed}",
        "Weights kept": f"the best on validation, from epoch {metadata.best_epoch:.1f}"
        if plan.keep_best
        else "the last",
    }
    counts = {split.capitalize(): dataset.subset(split).counts() for split in SPLITS}
    counts["Train"] = training.with_samples(sample for sample in training.samples if not is_copy(sample)).counts()
    drawn = dict.fromkeys(dataset.classes, 0.0)
    for sample, weight in zip(training.samples, balancing_weights(training, plan.balance), strict=True):
        for label in sample.labels:
            drawn[label] += weight
    counts["Train, balanced (an epoch)"] = {name: round(count) for name, count in drawn.items()}
    return TrainingSummary(history, facts, counts, _preview(training, data.task, plan))


def _preview(training: Dataset, task: TrainingTask, plan: Plan) -> list[Thumbnail]:
    """Return a few training images as they look after augmentation."""
    shown, size = some(task.views(some(training, 2 * _PREVIEWS), plan.framing), _PREVIEWS), plan.size
    source, rng = AugmentedBatches(ImageDataset(shown, size), task, plan), np.random.default_rng(plan.seed)
    preview, names = [], (*training.classes, "generated")
    for index, sample in enumerate(shown.samples):
        pixels, labels = source.augmented(index, rng)
        if training.has_outlines:
            shapes = [masked(names[number - 1], *region) for number, region in regions(labels)]
        else:
            shapes = [Shape(names[int(label)], x0, y0, x1, y1) for x0, y0, x1, y1, label in labels.tolist()]
        preview.append(
            Thumbnail(jpeg_uri(pixels), (pixels.shape[1], pixels.shape[0]), sample.label or "", truth=shapes)
        )
    return preview

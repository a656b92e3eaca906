"""Evaluating a model on a user's folder."""

import os

from blemish.calibration.selection import labelled_images
from blemish.data.classes import ClassChoice
from blemish.data.loading import UNREADABLE_IMAGE, problem_notes
from blemish.evaluation.result import Evaluation
from blemish.evaluation.scoring import score
from blemish.inference.model import Model


def evaluate_folder(
    model: Model,
    data: str | os.PathLike[str],
    split: str | None = None,
    classes: ClassChoice | None = None,
    format: str | None = None,
) -> Evaluation:
    """Score a model on one split of a folder, with notes on all that could flatter the figures."""
    selection, notes = labelled_images(model, data, split, classes, format=format)
    evaluation, dataset = score(model, selection), selection.dataset
    if evaluation.trained_on:
        exact = sum(model.known_images.get(sample.digest) == "train" for sample in dataset.samples)
        notes.append(
            f"The model trained on {evaluation.trained_on} of these {evaluation.images} images ({exact} exactly, the "
            "rest through a copy or another shot of the same part), so these figures flatter it."
        )
    if tuned := evaluation.calibrated_on:
        notes.append(f"The thresholds were set on {tuned} of these images, so their verdicts flatter the model.")
    if unread := evaluation.unreadable:
        notes.append(
            f"{len(unread)} images could not be read. They count as sent to review, and never as caught: {unread[0]}"
        )
    evaluation.notes[:0] = [*notes, *problem_notes(dataset, without=UNREADABLE_IMAGE)]
    return evaluation

"""Ranking the labels that a model disagrees with most."""

from collections.abc import Iterator

from blemish.core.arrays import Floats
from blemish.core.boxes import Boxes, pairwise_iou
from blemish.core.card import Card
from blemish.core.errors import BlemishError
from blemish.core.threads import map_ahead
from blemish.data.audit import Suspect
from blemish.data.dataset import Dataset, Sample
from blemish.evaluation.folder import in_model_classes
from blemish.inference.model import Model

_LEAST_SCORE = 0.03
_TOUCHING, _SAME_BOX = 0.1, 0.5
_UNSEEN_WEIGHT = 0.5
"""A model misses real defects more often than it invents them, so a box that it cannot see ranks lower."""


def rank_suspects(model: Model, dataset: Dataset) -> list[Suspect]:
    originals = {sample.name: sample for sample in dataset.samples}

    def examine(sample: Sample) -> list[Suspect]:
        finding = model.find(sample.content(), _LEAST_SCORE).prediction
        if isinstance(finding, Boxes):
            return list(_box_suspects(model.card, sample, originals[sample.name], finding))
        return list(_class_suspects(model.card, sample, finding)) if sample.label else []

    samples = in_model_classes(dataset, model.card, None)[0].samples
    if dataset.classes and not any(sample.labels for sample in samples):
        raise BlemishError(
            f"The model has no class {dataset.classes[0]!r}, nor any other of the data's. "
            f"Its classes are {', '.join(model.card.classes)}; give a model that was trained on data like this."
        )
    return sorted((suspect for found in map_ahead(examine, samples) for suspect in found), key=lambda s: -s.score)


def _class_suspects(card: Card, sample: Sample, probabilities: Floats) -> Iterator[Suspect]:
    best, own = int(probabilities.argmax()), float(probabilities[card.classes.index(sample.labels[0])])
    if card.classes[best] != sample.label:
        message = (
            f"it is labelled {sample.label} ({own:.2f}) but looks like {card.classes[best]} ({probabilities[best]:.2f})"
        )
        yield Suspect("wrong-label", sample.name, round(float(probabilities[best]) - own, 4), message)


def _box_suspects(card: Card, sample: Sample, original: Sample, found: Boxes) -> Iterator[Suspect]:
    truth = sample.boxes(card.classes)
    overlap = pairwise_iou(found.corners, truth.corners)
    # Boxes of classes that the model lacks are labels all the same.
    drawn = original.boxes(original.labels).corners
    is_unlabelled = pairwise_iou(found.corners, drawn).max(1, initial=0) < _TOUCHING
    missing = found[is_unlabelled & (found.scores >= card.score_threshold)]
    for (x0, y0, x1, y1), index, score in zip(
        missing.corners.round(1).tolist(), missing.classes, missing.scores.tolist(), strict=True
    ):
        message = f"the model sees {card.classes[index]} ({score:.2f}) where no box is drawn"
        yield Suspect("missing-label", sample.name, round(score, 4), message, (x0, y0, x1, y1))
    for column, shape in enumerate(sample.shapes):
        own = found.classes == truth.classes[column]
        support = float(found.scores[own & (overlap[:, column] >= _TOUCHING)].max(initial=0))
        rival = found[~own & (overlap[:, column] >= _SAME_BOX)][:1]
        if len(rival) and rival.scores[0] >= max(card.score_threshold, 2 * support):
            message = f"a {shape.label} box looks like {card.classes[rival.classes[0]]} ({rival.scores[0]:.2f})"
            yield Suspect(
                "wrong-label", sample.name, round(float(rival.scores[0]) - support, 4), message, shape.corners
            )
        elif not (overlap[:, column] >= _TOUCHING).any():
            score = round(_UNSEEN_WEIGHT * card.score_threshold, 4)
            yield Suspect(
                "unseen-box", sample.name, score, f"the model sees nothing in a {shape.label} box", shape.corners
            )

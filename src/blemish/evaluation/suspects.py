"""Ranking the labels that a model disagrees with most."""

from blemish.calibration.selection import in_model_classes
from blemish.core.threads import map_ahead
from blemish.data.audit import Suspect
from blemish.data.dataset import Dataset, Sample
from blemish.inference.model import Model

_LEAST_SCORE = 0.03


def rank_suspects(model: Model, dataset: Dataset) -> list[Suspect]:
    """Return the labels that the model doubts, with the likeliest mistake first."""
    originals = {sample.name: sample for sample in dataset.samples}

    def examine(sample: Sample) -> list[Suspect]:
        prediction = model.find(sample.content(), _LEAST_SCORE).prediction
        return list(model.task.suspects(sample, originals[sample.name], prediction))

    samples = in_model_classes(dataset, model.card, None)[0].samples
    return sorted((suspect for found in map_ahead(examine, samples) for suspect in found), key=lambda s: -s.score)

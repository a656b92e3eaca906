"""Ranking the labels that a model disagrees with most."""

from blemish.calibration.parts import under_rules
from blemish.calibration.selection import in_model_classes
from blemish.core.threads import map_ahead
from blemish.data.dataset import Dataset, Sample
from blemish.data.suspects import Suspect
from blemish.inference.model import Model

_LEAST_SCORE = 0.03


def rank_suspects(model: Model, dataset: Dataset) -> list[Suspect]:
    """Return the labels that the model doubts, with the likeliest mistake first."""
    originals = {sample.name: sample for sample in dataset.samples}

    def examine(sample: Sample) -> list[Suspect]:
        finding = model.find(sample.content(), _LEAST_SCORE)
        if finding.ood_reason and finding.seen_risk is None:  # it cannot judge this image, so its doubt means nothing
            return []
        # The model is made not to see what the factory's rules leave out, and those labels are no worse for it.
        return list(model.task.suspects(under_rules(model.card, sample), originals[sample.name], finding.prediction))

    samples = in_model_classes(dataset, model.card, None)[0].samples
    return sorted((suspect for found in map_ahead(examine, samples) for suspect in found), key=lambda s: -s.score)

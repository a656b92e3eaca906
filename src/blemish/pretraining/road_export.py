"""The road model's file: an ordinary export, with a stricter check for unfamiliar views."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from blemish.core.arrays import Pixels
from blemish.core.images import read_image
from blemish.data.dataset import Dataset
from blemish.data.split import some
from blemish.deploy.precision import export_model
from blemish.inference.engine import OpenVinoEngine
from blemish.inference.model_file import with_metadata
from blemish.pretraining.outliers import as_warped, other_surfaces, with_outliers
from blemish.training.calibration_images import training_views
from blemish.training.plan import Plan
from blemish.training.preparation import TrainingData
from blemish.training.weights import Weights

_MOST_ROADS = 2400


def road_file(weights: Weights, data: TrainingData, plan: Plan, steel: Sequence[Path]) -> bytes:
    """Return the content of the model file. `steel` are images of steel strip, as examples of what is not road."""
    roads, size = data.dataset, plan.size
    exported = export_model(weights.network(), weights.metadata.card, roads, training_views(data, plan), plan.precision)

    def views(dataset: Dataset) -> Iterator[Pixels]:
        return (read_image(sample.content(), size).pixels for sample in dataset.samples)

    training = some(roads.subset("train"), _MOST_ROADS)
    assert exported.card.familiar is not None
    familiar = with_outliers(
        exported.card.familiar,
        OpenVinoEngine(exported.graph),
        chain(views(training), as_warped(views(some(training, len(training.samples) // 3)))),
        other_surfaces(steel, size[0], len(training.samples) // 2),
        views(roads.subset("val")),
    )
    return with_metadata(exported.graph, exported.card.changed(familiar=familiar), weights.metadata.images)

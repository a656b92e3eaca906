"""From weights to a model file: checked against the trained network, and INT8 only where that costs nothing."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from blemish.calibration.scores import calibrated
from blemish.core.arrays import Floats, Pixels
from blemish.core.boxes import Boxes
from blemish.core.card import Card, Precision
from blemish.core.errors import BlemishError
from blemish.data.dataset import Dataset, Sample
from blemish.data.split import for_validation, some
from blemish.data.synthetic import surface_with_defects
from blemish.deploy.onnx_export import float_graph
from blemish.deploy.quantisation import int8_graph
from blemish.deploy.verification import check_graph
from blemish.inference.engine import OpenVinoEngine
from blemish.inference.model import Model
from blemish.inference.model_file import MODEL_FILE, with_metadata
from blemish.inference.scores import least_box_score
from blemish.inference.verdicts import Finding
from blemish.metrics.detection import coco_figures, rank_coco
from blemish.training.calibration_images import Shown, with_ood_statistics
from blemish.training.weights import Weights

CALIBRATION_IMAGES = 96
COMPARED_IMAGES = 400
"""Training images make up this number where validation has fewer."""

_FLOAT_TAILS = (0, 2)
"""How many of the last inner layers stay in float, on the first try and on the second."""
_MOST_LOST = 0.01
_LEAST_BOX_AGREEMENT = 0.95
_LEAST_SPEED_UP = 1.05
_CHECKED_IMAGES = 3


@dataclass(frozen=True)
class Exported:
    content: bytes
    account: str
    """Which precision was chosen, and why."""


@dataclass(frozen=True)
class _Candidate:
    graph: bytes
    engine: OpenVinoEngine
    card: Card
    findings: list[Finding]
    """Before calibration: on the validation images, then on the training images that are compared."""


def export_without_data(weights: Weights, card: Card) -> bytes:
    """A float file under thresholds that were set earlier."""
    network, rng = weights.network(), np.random.default_rng(0)
    graph = float_graph(network, card.input_size)
    images = [surface_with_defects(card.input_size, 2, rng)[0] for _ in range(_CHECKED_IMAGES)]
    check_graph(OpenVinoEngine(graph), network, card, images)
    return with_metadata(graph, card.changed(precision="float"), weights.metadata.images)


def export_model(weights: Weights, dataset: Dataset, shown: Shown, precision: str) -> Exported:
    network, card = weights.network(), weights.metadata.card.changed(calibration=(1.0, 0.0), familiar=None)
    graph, validation = float_graph(network, card.input_size), for_validation(dataset).samples

    def measured(graph: bytes, precision: Precision, extra: Sequence[Sample]) -> _Candidate:
        engine = OpenVinoEngine(graph)
        findings = Model(card, engine, Path(MODEL_FILE)).find_all([*validation, *extra])
        own_card = calibrated(card.changed(precision=precision), validation, findings[: len(validation)])
        return _Candidate(graph, engine, own_card, findings)

    tries_int8 = precision != "float"
    extra = some(dataset.subset("train"), COMPARED_IMAGES // shown.per_image - len(validation)).samples
    chosen = exact = measured(graph, "float", extra if tries_int8 else ())
    check_graph(exact.engine, network, card, shown.pixels[:_CHECKED_IMAGES])
    account = "float"
    for float_tail in _FLOAT_TAILS if tries_int8 else ():
        quantised = int8_graph(graph, shown.pixels[:CALIBRATION_IMAGES], float_tail)
        if quantised is None:
            break
        fast = measured(quantised, "int8", extra)
        speed_up = _speed_up(exact.engine, fast.engine, shown.pixels[0])
        is_close, reasons = _compare(exact, fast, speed_up)
        is_worthy = is_close and speed_up >= _LEAST_SPEED_UP
        if is_worthy or precision == "int8":
            chosen = fast
        account = f"{'float' if chosen is exact else 'INT8' if is_worthy else 'INT8, as asked'}. {reasons}"
        if is_close:
            break
    if precision == "int8" and chosen is exact:
        raise BlemishError(f"{card.network} has no layers that INT8 would speed up. Export it as float.")
    judged, compared = chosen.card, {sample.name for sample in validation}
    if rest := [sample for sample in dataset.subset("val").samples if sample.name not in compared]:
        # Every validation part tightens the ceilings, although a sample is enough to choose the precision.
        findings = [*chosen.findings[: len(validation)], *Model(card, chosen.engine, Path(MODEL_FILE)).find_all(rest)]
        judged = calibrated(card.changed(precision=judged.precision), [*validation, *rest], findings)
    card = with_ood_statistics(judged, chosen.engine, shown)
    return Exported(with_metadata(chosen.graph, card, weights.metadata.images), account)


def _compare(exact: _Candidate, fast: _Candidate, speed_up: float) -> tuple[bool, str]:
    by_exact, by_fast = ([finding.prediction for finding in candidate.findings] for candidate in (exact, fast))
    if exact.card.task == "classify":
        metric, least_agreement = "accuracy", 1 - _MOST_LOST
        agreement = float(np.mean(np.argmax(cast(Floats, by_exact), 1) == np.argmax(cast(Floats, by_fast), 1)))
    else:
        # The float model's own boxes stand in for labels.
        metric, least_agreement = "map50", _LEAST_BOX_AGREEMENT
        least = least_box_score(exact.card.score_threshold, exact.card.calibration)
        reported = [boxes[boxes.scores >= least] for boxes in cast(list[Boxes], by_exact)]
        rankings = rank_coco(cast(list[Boxes], by_fast), reported, len(exact.card.classes))
        agreement = coco_figures(rankings, 0).get("map50", 0.0)
    before, after = exact.card.validation.get(metric, 0.0), fast.card.validation.get(metric, 0.0)
    is_close = before - after <= _MOST_LOST + 1e-9 and agreement >= least_agreement
    return is_close, (
        f"INT8 runs at {speed_up:.1f} times float's speed here, scores {after:.1%} against {before:.1%} on validation, "
        f"and agrees {agreement:.1%} with float on {len(exact.findings)} images."
    )


def _speed_up(slow: OpenVinoEngine, fast: OpenVinoEngine, image: Pixels) -> float:
    """By each one's best time, taken in turns, which other work on the machine disturbs least."""
    best = [float("inf")] * 2
    for turn in range(40):
        started = time.perf_counter()
        (slow, fast)[turn % 2].run(image, one_core=True)
        best[turn % 2] = min(best[turn % 2], time.perf_counter() - started)
        if turn >= 5 and sum(best) * turn > 1:
            break
    return best[0] / best[1]

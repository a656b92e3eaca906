"""From weights to a model file: checked against the trained network, and INT8 only where that costs nothing."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import msgspec
import numpy as np
import torch

from blemish.core.arrays import Floats, Pixels
from blemish.core.boxes import Boxes
from blemish.core.errors import BlemishError
from blemish.core.images import read_image
from blemish.data.dataset import Dataset, Sample
from blemish.data.split import for_validation, some
from blemish.data.synthetic import surface_with_defects
from blemish.evaluation.scoring import find_all
from blemish.metrics.detection import best_f1_score, coco_figures, rank_coco
from blemish.networks.base import Network
from blemish.runtime.engine import Engine
from blemish.runtime.model import Model
from blemish.runtime.model_file import MODEL_FILE, Card, Precision, with_metadata
from blemish.runtime.verdicts import Finding
from blemish.training.onnx_graph import Deployed, float_graph, int8_graph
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
_TOLERANCE = 5e-3


@dataclass(frozen=True)
class Exported:
    content: bytes
    account: str
    """Which precision was chosen, and why."""


@dataclass(frozen=True)
class _Candidate:
    graph: bytes
    card: Card
    findings: list[Finding]
    """On the validation images, then on the training images that are compared."""


def export_model(weights: Weights, dataset: Dataset | None, precision: str) -> Exported:
    """Without the run's data, only a float file can be made; it keeps the figures measured in training."""
    network, card, seen = weights.network(), weights.origin.card, weights.origin.images
    graph = float_graph(network, card.input_size)
    if dataset is None:
        rng = np.random.default_rng(0)
        _check(graph, network, card, [surface_with_defects(card.input_size, 2, rng)[0] for _ in range(_CHECKED_IMAGES)])
        return Exported(with_metadata(graph, card, seen), "float")
    validation = for_validation(dataset).samples

    def pixels(samples: Sequence[Sample]) -> list[Pixels]:
        return [read_image(sample.content(), card.input_size, card.bit_depth).pixels for sample in samples]

    def measured(graph: bytes, precision: Precision, extra: Sequence[Sample]) -> _Candidate:
        findings = find_all(Model(with_metadata(graph, card, {}), Path(MODEL_FILE)), [*validation, *extra])
        return _Candidate(graph, _validated(card, precision, validation, findings[: len(validation)]), findings)

    checked = pixels(validation[:_CHECKED_IMAGES])
    _check(graph, network, card, checked)
    training = dataset.part("train")
    tries_int8 = precision != "float"
    extra = some(training, COMPARED_IMAGES - len(validation)).samples if tries_int8 else ()
    calibration = pixels(some(training, CALIBRATION_IMAGES).samples) if tries_int8 else []
    chosen = exact = measured(graph, "float", extra)
    account = "float"
    for float_tail in _FLOAT_TAILS if tries_int8 else ():
        quantised = int8_graph(graph, calibration, float_tail)
        if quantised is None:
            break
        fast, speed_up = measured(quantised, "int8", extra), _speed_up(graph, quantised, checked[0])
        is_close, reasons = _compare(exact, fast, speed_up)
        is_worthy = is_close and speed_up >= _LEAST_SPEED_UP
        if is_worthy or precision == "int8":
            chosen = fast
        account = f"{'float' if chosen is exact else 'INT8' if is_worthy else 'INT8, as asked'}. {reasons}"
        if is_close:
            break
    if precision == "int8" and chosen is exact:
        raise BlemishError(f"{card.network} has no layers that INT8 would speed up. Export it as float.")
    return Exported(with_metadata(chosen.graph, chosen.card, seen), account)


def _check(graph: bytes, network: Network, card: Card, images: Sequence[Pixels]) -> None:
    """The fused graph in OpenVINO against the unfused network in PyTorch."""
    engine, trained = Engine(graph), Deployed(network, card.input_size)
    for image in images:
        with torch.no_grad():
            expected = trained(torch.from_numpy(image.copy())[None])
        for name, got, wanted in zip(network.output_names, engine.run(image), expected, strict=True):
            if not np.allclose(got, wanted[0].numpy(), rtol=_TOLERANCE, atol=_TOLERANCE):
                gap = float(np.abs(got - wanted[0].numpy()).max())
                raise BlemishError(
                    f"The exported model's {name} differ from the trained network's by up to {gap:.3g}, so it was not "
                    "written. The weights are kept; train for longer, or choose another network."
                )


def _validated(card: Card, precision: Precision, samples: Sequence[Sample], findings: Sequence[Finding]) -> Card:
    if card.task == "classify":
        labels = [card.classes[int(cast(Floats, finding).argmax())] for finding in findings]
        accuracy = float(np.mean([label == sample.label for label, sample in zip(labels, samples, strict=True)]))
        return msgspec.structs.replace(card, precision=precision, validation={"accuracy": accuracy})
    rankings = rank_coco(
        cast(list[Boxes], findings), [sample.boxes(card.classes) for sample in samples], len(card.classes)
    )
    threshold = best_f1_score(rankings)
    return msgspec.structs.replace(
        card, precision=precision, score_threshold=threshold, validation=coco_figures(rankings, threshold)
    )


def _compare(exact: _Candidate, fast: _Candidate, speed_up: float) -> tuple[bool, str]:
    if exact.card.task == "classify":
        metric, least_agreement = "accuracy", 1 - _MOST_LOST
        labels = [np.argmax(cast(list[Floats], candidate.findings), 1) for candidate in (exact, fast)]
        agreement = float(np.mean(labels[0] == labels[1]))
    else:
        # The float model's own boxes stand in for labels.
        metric, least_agreement = "map50", _LEAST_BOX_AGREEMENT
        reported = [boxes[boxes.scores >= exact.card.score_threshold] for boxes in cast(list[Boxes], exact.findings)]
        rankings = rank_coco(cast(list[Boxes], fast.findings), reported, len(exact.card.classes))
        agreement = coco_figures(rankings, 0).get("map50", 0.0)
    before, after = exact.card.validation[metric], fast.card.validation[metric]
    is_close = before - after <= _MOST_LOST + 1e-9 and agreement >= least_agreement
    return is_close, (
        f"INT8 runs at {speed_up:.1f} times float's speed here, scores {after:.1%} against {before:.1%} on validation, "
        f"and agrees {agreement:.1%} with float on {len(exact.findings)} images."
    )


def _speed_up(slow: bytes, fast: bytes, image: Pixels) -> float:
    """By each one's best time, taken in turns, which other work on the machine disturbs least."""
    engines, best = (Engine(slow), Engine(fast)), [float("inf")] * 2
    for turn in range(40):
        started = time.perf_counter()
        engines[turn % 2].run(image, one_core=True)
        best[turn % 2] = min(best[turn % 2], time.perf_counter() - started)
        if turn >= 5 and sum(best) * turn > 1:
            break
    return best[0] / best[1]

"""Setting a model's thresholds and rules again, without training."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from blemish.calibration.embedded_weights import with_weights
from blemish.calibration.parts import evidence_of, judged_parts, under_rules
from blemish.calibration.selection import labelled_images
from blemish.calibration.thresholds import checked_rules, with_thresholds
from blemish.core.card import Evidence
from blemish.core.errors import BlemishError
from blemish.core.files import check_replaceable, write_file
from blemish.core.logs import get_logger
from blemish.data.dataset import Sample
from blemish.data.loading import problem_notes
from blemish.inference.model import Model
from blemish.inference.model_file import check_target, with_metadata

logger = get_logger(__name__)


def recalibrate(
    model: Model,
    out: Path,
    data: str | os.PathLike[str] | None,
    max_escape: float | None,
    max_overkill: float | None,
    rules: Mapping[str, Any],
    format: str | None = None,
) -> Model:
    """Write a copy of the model to `out` with new rules and thresholds, and return it loaded.

    Without `data`, the thresholds come from the validation risks that the model file holds.
    """
    graph = model.content[: model.card.graph_bytes]
    _check_out(out, model.path, graph)
    card, known = model.card, dict(model.known_images)
    wanted = checked_rules(card.rules.changed(rules), card)
    limits, evidence = card.thresholds, card.thresholds.evidence
    if not wanted.judge_like(card.rules):
        evidence = msgspec.structs.replace(evidence, under_other_rules=True)
    if max_overkill is not None:
        limits = msgspec.structs.replace(limits, has_overkill_target=True)
    card = card.changed(rules=wanted, thresholds=limits)
    model = model.changed(card)
    if data is not None:
        unseen, data_classes = _unseen(model, data, format)
        samples = [under_rules(card, sample) for sample in unseen]
        found = evidence_of(judged_parts(card, samples, model.find_all(samples), data_classes))
        evidence = _completed(found, evidence) if model.task.is_good_only else found
        known |= {sample.digest: "val" for sample in samples}
    rates = (
        limits.max_escape if max_escape is None else max_escape,
        limits.max_overkill if max_overkill is None else max_overkill,
    )
    content = with_metadata(with_weights(graph, model.path), with_thresholds(card, evidence, *rates), known)
    write_file(out, content)
    return Model.parse(content, out)


def _completed(new: Evidence, old: Evidence) -> Evidence:
    """Take a kind of part that the new evidence lacks from the old, so that a folder of defects alone is enough."""
    if not new.good and old.good:
        return Evidence(old.good, new.defective, old.good_groups, new.defective_groups, old.under_other_rules)
    if not new.defective and old.defective:
        return Evidence(new.good, old.defective, new.good_groups, old.defective_groups, old.under_other_rules)
    return new


def _unseen(model: Model, data: str | os.PathLike[str], format: str | None) -> tuple[list[Sample], tuple[str, ...]]:
    """Return the images that may set thresholds, and the data's own class names."""
    chosen, notes = labelled_images(model, data, None, None, "val", format)
    if not (samples := [sample for sample in chosen.dataset.samples if chosen.seen.get(sample.group) != "train"]):
        raise BlemishError(f"The model trained on all of {data}. Thresholds need images that it has not seen.")
    if seen := len(chosen.dataset.samples) - len(samples):
        notes.append(
            f"{seen} images are left out: the model trained on them, on a copy or on another shot of the same part."
        )
    for line in (*notes, *problem_notes(chosen.dataset)):
        logger.warning(line)
    return samples, chosen.data_classes


def _check_out(out: Path, source: Path, graph: bytes) -> None:
    check_target(out)
    if out.resolve() == source.resolve():
        raise BlemishError(f"{out} is the model that is being read. Choose another --out.")
    check_replaceable(out, "a copy of this model", graph)

"""Comparing a segmenter's defects with labelled ones: pixels, measurements, mistakes, and labels that look wrong."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from blemish.core.arrays import Floats, Ints, Pixels, Window
from blemish.core.card import Card
from blemish.core.measurement import measure, separate
from blemish.core.polygons import bounds, painted, rasterised, traced
from blemish.core.threads import map_ahead
from blemish.data.class_maps import class_map
from blemish.data.dataset import Sample
from blemish.data.suspects import Suspect
from blemish.metrics.intervals import bootstrap
from blemish.metrics.segmentation import figures_by_class, pixel_confusion, pixel_figures
from blemish.tasks.base import Mistake, Scored, Scores, group_numbers
from blemish.tasks.probability_maps import Defect
from blemish.tasks.segmentation import Segmentation

CLASS_FIGURES = ("pixel_f1", "pixel_precision", "pixel_recall", "iou")

_POOR_OVERLAP = 0.5
_UNSEEN_SCORE = 0.25
"""A model misses real defects more often than it invents them, so a label that it cannot see ranks low."""


class _Comparison(NamedTuple):
    counts: Ints
    """As `pixel_confusion` gives them."""
    labelled: list[int]
    """The class index of each labelled defect."""
    errors: list[tuple[float, float]]
    """For each that was found: the error in length as a share, and the error in width in pixels."""
    false: int


def labelled_defects(sample: Sample, card: Card) -> Sequence[Defect]:
    """Return the labelled defects that reach into the model's region, joined and measured as predicted ones are."""
    return _measured(sample, card.classes, card.rules.region)


@lru_cache(maxsize=2048)  # the figures, the verdicts and the report all ask about the same images
def _measured(sample: Sample, classes: tuple[str, ...], region: Window | None) -> Sequence[Defect]:
    defects = []
    for name in dict.fromkeys(sample.labels):
        # Class by class, so that a stain does not cut the scratch that runs through it.
        own = class_map(sample.with_class_only(name), (name,))
        for pixels, x, y in separate(own > 0):
            polygon = traced(pixels) + np.array((x, y))
            if region is None or rasterised(polygon, region).any():
                defects.append(Defect(classes.index(name), 1.0, polygon, measure(pixels)))
    return defects


def score_masks(
    card: Card, images: Sequence[Scored[Segmentation]], scored: Sequence[str], is_defective: Callable[[Sample], bool]
) -> Scores:
    """Score the pixels and the measurements of the classes in `scored`."""
    compared = list(map_ahead(lambda image: _compared(card, image, scored), images))
    counts, groups = np.array([each.counts for each in compared]), group_numbers(images)
    scores = Scores(figures=pixel_figures(counts.sum(0)), mistakes=_mistakes(images, compared, is_defective))
    labelled = np.bincount([index for each in compared for index in each.labelled], minlength=len(card.classes))
    by_class = figures_by_class(counts.sum(0))
    for index, name in enumerate(card.classes):
        if name in scored:
            figures = {key: float(values[1 + index]) if labelled[index] else None for key, values in by_class.items()}
            scores.per_class[name] = {"defects": int(labelled[index]), **figures}
    if not scores.figures:
        scores.notes.append("These images have no labelled defects, so there is no pixel F1 to give.")
        return scores
    scores.intervals = bootstrap(
        lambda weights: pixel_figures(np.tensordot(weights, counts, 1)), groups, int(labelled.sum())
    )
    _add_measurement_errors(scores, compared, groups)
    return scores


def _add_measurement_errors(scores: Scores, compared: Sequence[_Comparison], groups: Ints) -> None:
    errors = np.array([pair for each in compared for pair in each.errors])
    owners = np.repeat(np.arange(len(compared)), [len(each.errors) for each in compared])

    def medians(weights: Floats) -> dict[str, float]:
        drawn = errors.repeat(weights[owners].astype(int), 0)
        return (
            dict(zip(("length_error", "width_error"), np.median(drawn, 0).tolist(), strict=True)) if len(drawn) else {}
        )

    if len(errors):
        scores.figures |= medians(np.ones(len(compared)))
        scores.intervals |= bootstrap(medians, groups, None)
        length, width = np.percentile(errors, 90, axis=0).tolist()
        scores.notes.append(
            f"The errors in length and width are medians over the {len(errors)} of "
            f"{sum(len(each.labelled) for each in compared)} labelled defects that were found. Nine in ten are within "
            f"{length:.0%} and {width:.1f} pixels of their labels."
        )


def _compared(card: Card, image: Scored[Segmentation], scored: Sequence[str]) -> _Comparison:
    sample, prediction, _ = image
    found = [defect for defect, _ in prediction.defects if card.classes[defect.index] in scored]
    shown = painted(((1 + defect.index, defect.polygon) for defect in found), prediction.size)
    counts = pixel_confusion(class_map(sample, card.classes), shown, len(card.classes))
    labelled, errors, matched = labelled_defects(sample, card), [], set[int]()
    for truth, overlaps in zip(labelled, _overlaps(labelled, found), strict=True):
        overlaps *= [defect.index == truth.index for defect in found]
        matched.update(np.flatnonzero(overlaps).tolist())
        if overlaps.any():
            real, measured = truth.dimensions, found[int(overlaps.argmax())].dimensions
            errors.append((abs(measured.length / real.length - 1), abs(measured.width - real.width)))
    return _Comparison(counts, [truth.index for truth in labelled], errors, len(found) - len(matched))


def _overlaps(first: Sequence[Defect], second: Sequence[Defect]) -> Floats:
    """Return how many pixels each pair of defects shares, (first, second)."""
    shared = np.zeros((len(first), len(second)))
    own, other = (np.reshape([bounds(defect.polygon) for defect in each], (-1, 4)) for each in (first, second))
    low, high = np.maximum(own[:, None, :2], other[:, :2]), np.minimum(own[:, None, 2:], other[:, 2:])
    for row, column in np.argwhere((low < high).all(2)).tolist():
        window = (*low[row, column].tolist(), *high[row, column].tolist())
        shared[row, column] = (
            rasterised(first[row].polygon, window) & rasterised(second[column].polygon, window)
        ).sum()
    return shared


def _mistakes(
    images: Sequence[Scored[Segmentation]], compared: Sequence[_Comparison], is_defective: Callable[[Sample], bool]
) -> list[Mistake]:
    ranked = []
    for (sample, _, result), (counts, labelled, errors, false) in zip(images, compared, strict=True):
        missed, f1 = len(labelled) - len(errors), pixel_figures(counts).get("pixel_f1", 1.0)
        is_wrong = result.verdict != "review" and is_defective(sample) == (result.verdict == "pass")
        if missed or false or is_wrong or f1 < _POOR_OVERLAP:
            overlap = f", pixel F1 {f1:.2f}" * bool(labelled)
            outcome = {"pass": ", passed", "fail": ", failed"}[result.verdict] if is_wrong else ""
            mistake = Mistake(sample, result, f"{missed} missed, {false} false{overlap}{outcome}")
            ranked.append(((outcome != ", passed", not is_wrong, f1, -missed - false), mistake))
    return [mistake for _, mistake in sorted(ranked, key=lambda entry: entry[0])]


def mask_suspects(card: Card, sample: Sample, original: Sample, prediction: Segmentation) -> Iterator[Suspect]:
    """Yield the defects that seem to be missing from the labels, to have the wrong class, or not to be there."""
    found, labelled = [defect for defect, _ in prediction.defects], labelled_defects(sample, card)
    # Outlines of classes that the model lacks are labels all the same.
    drawn: Pixels = class_map(original, tuple(dict.fromkeys(original.labels)))
    for defect in found:
        x0, y0, x1, y1 = box = bounds(defect.polygon.clip(0, prediction.size))
        if not drawn[y0:y1, x0:x1][rasterised(defect.polygon, box)].any():
            message = f"the model sees {card.classes[defect.index]} ({defect.score:.2f}) where nothing is marked"
            yield Suspect("missing-label", sample.name, round(defect.score, 4), message, box)
    for truth, overlaps in zip(labelled, _overlaps(labelled, found), strict=True):
        name, box = card.classes[truth.index], bounds(truth.polygon)
        if not overlaps.any():
            yield Suspect("unseen-box", sample.name, _UNSEEN_SCORE, f"the model sees nothing in a {name} outline", box)
        elif all(defect.index != truth.index for defect, shared in zip(found, overlaps, strict=True) if shared):
            rival = found[int(overlaps.argmax())]
            message = f"a {name} outline looks like {card.classes[rival.index]} ({rival.score:.2f})"
            yield Suspect("wrong-label", sample.name, round(rival.score, 4), message, box)

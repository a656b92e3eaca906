"""Labelled images as the parts that a factory passes or scraps.

Every rate and threshold counts independent parts, which are the data set's groups. Where a group holds several
separately judged shots, its worst outcome counts: it escapes if any defective shot passes, and it is overkill if any
good shot fails. The rate among single shots can then only be lower.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from blemish.core.card import Card, Evidence, Rules
from blemish.core.results import Verdict, worst
from blemish.data.classes import named, sounds_good
from blemish.data.dataset import Dataset, Sample
from blemish.data.inventory import split_named
from blemish.inference.parts import part_of
from blemish.inference.verdicts import Finding, judge
from blemish.tasks import task_for
from blemish.tasks.box_rules import counted

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class JudgedPart:
    """What gets one verdict on the line: an image, or the shots that the part pattern joins."""

    is_defective: bool
    risk: float
    verdict: Verdict
    is_in_distribution: bool
    """Whether all of its shots passed the out-of-distribution check."""
    group: str


def under_rules(card: Card, sample: Sample) -> Sample:
    """Return the sample without the labelled boxes that the factory's rules do not count."""
    card = card.changed(classes=tuple(dict.fromkeys((*card.classes, *sample.labels))))
    counts = counted(card, sample.boxes(card.classes))
    return replace(sample, shapes=tuple(shape for shape, kept in zip(sample.shapes, counts, strict=True) if kept))


def part_name(card: Card, image: str, data_classes: Iterable[str] = ()) -> str | None:
    """Return the part that a labelled image shows. Folders named after a class or a split do not divide a part."""
    if card.rules.part_pattern is None:
        return None
    *folders, file = image.split("/")
    classes = (*card.classes, *card.source_classes, *data_classes)
    kept = [folder for folder in folders if not (split_named(folder) or sounds_good(folder) or named(folder, classes))]
    return part_of(card, "/".join((*kept, file))) or part_of(card, image)


def shots_of_parts(dataset: Dataset, pattern: str | None, data_classes: Iterable[str] = ()) -> list[list[str]]:
    """List the image names of each part under a part pattern, so that they can be put in one group."""
    classes = (*dataset.classes, *data_classes)
    card = Card(task=dataset.task, network="", classes=classes, input_size=(0, 0), rules=Rules(part_pattern=pattern))
    shots: dict[str, list[str]] = defaultdict(list)
    for sample in dataset.samples:
        if part := part_name(card, sample.name):
            shots[part].append(sample.name)
    return list(shots.values())


def by_part(
    card: Card, shots: Iterable[tuple[Sample, Outcome]], data_classes: Sequence[str]
) -> list[list[tuple[Sample, Outcome]]]:
    """Gather the shots of each part. An image that the part pattern does not name is a part of its own."""
    parts: dict[str, list[tuple[Sample, Outcome]]] = defaultdict(list)
    for sample, outcome in shots:
        parts[part_name(card, sample.name, data_classes) or sample.name].append((sample, outcome))
    return list(parts.values())


def judged_parts(
    card: Card, samples: Sequence[Sample], findings: Sequence[Finding], data_classes: Sequence[str] = ()
) -> list[JudgedPart]:
    """Judge each part by the worst of its shots. A defect of a class that the model lacks makes it defective too."""
    task = task_for(card)
    return [
        JudgedPart(
            is_defective=any(sample.has_dropped_shapes or task.is_defective(sample) for sample, _ in seen),
            risk=max(task.risk(finding.prediction) for _, finding in seen),
            verdict=worst(*(judge(task, finding, None).verdict for _, finding in seen)),
            is_in_distribution=not any(finding.ood_reason for _, finding in seen),
            group=seen[0][0].group or seen[0][0].name,
        )
        for seen in by_part(card, zip(samples, findings, strict=True), data_classes)
    ]


def good_and_defective(parts: Sequence[JudgedPart]) -> tuple[list[JudgedPart], list[JudgedPart]]:
    """Return the good parts and the defective parts, as two lists."""
    return [part for part in parts if not part.is_defective], [part for part in parts if part.is_defective]


def evidence_of(parts: Sequence[JudgedPart]) -> Evidence:
    """Give each independent part one risk: the highest among good shots, and the lowest among defective ones."""
    good, defective = (_risks_by_group(kind) for kind in good_and_defective(parts))
    return Evidence(sorted(map(max, good)), sorted(map(min, defective)), len(good), len(defective))


def _risks_by_group(parts: Sequence[JudgedPart]) -> list[list[float]]:
    risks: dict[str, list[float]] = defaultdict(list)
    for part in parts:
        risks[part.group].append(part.risk)
    return list(risks.values())

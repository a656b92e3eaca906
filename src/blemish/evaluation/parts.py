"""Labelled images as the parts that a factory passes or scraps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from blemish.core.results import Verdict, worst
from blemish.data.dataset import Sample
from blemish.runtime.model_file import Card, Evidence
from blemish.runtime.verdicts import Finding, counted, judge, part_of, risk


@dataclass(frozen=True)
class JudgedPart:
    is_defective: bool
    risk: float
    verdict: Verdict
    is_familiar: bool
    group: str


def under_rules(card: Card, sample: Sample) -> Sample:
    """Without the labelled boxes that the factory's rules do not count."""
    counts = counted(card, sample.boxes(card.classes))
    return replace(sample, shapes=tuple(shape for shape, kept in zip(sample.shapes, counts, strict=True) if kept))


def judged_parts(card: Card, samples: Sequence[Sample], findings: Sequence[Finding]) -> list[JudgedPart]:
    """An image is a part of its own, unless the part pattern joins it to others.

    One whose only defects are of classes that the model lacks is neither good nor defective, and is left out.
    """
    shots: dict[str, list[tuple[Sample, Finding]]] = defaultdict(list)
    for sample, finding in zip(samples, findings, strict=True):
        shots[part_of(card, sample.name) or sample.name].append((sample, finding))
    parts = []
    for seen in shots.values():
        is_defective = any(label != card.good_class for sample, _ in seen for label in sample.labels)
        if is_defective or not any(sample.has_dropped_shapes for sample, _ in seen):
            level = max(risk(card, finding.found) for _, finding in seen)
            verdict = worst(*(judge(card, finding, None).verdict for _, finding in seen))
            is_familiar = not any(finding.objection for _, finding in seen)
            parts.append(JudgedPart(is_defective, level, verdict, is_familiar, seen[0][0].group or seen[0][0].name))
    return parts


def independent(parts: Sequence[JudgedPart]) -> int:
    return len({part.group for part in parts})


def good_and_defective(parts: Sequence[JudgedPart]) -> tuple[list[JudgedPart], list[JudgedPart]]:
    return [part for part in parts if not part.is_defective], [part for part in parts if part.is_defective]


def evidence_of(parts: Sequence[JudgedPart]) -> Evidence:
    good, defective = good_and_defective(parts)
    risks = (sorted(part.risk for part in kind) for kind in (good, defective))
    return Evidence(next(risks), next(risks), independent(good), independent(defective))

"""An audit as one page with pictures, as a table, and as JSON."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from blemish.core.files import check_json_replaceable, write_file
from blemish.core.results import Detection
from blemish.data.audit import Audit
from blemish.data.audit_advice import CHECK, DOUBTED_LABELS, need_of, remedies
from blemish.data.audit_checks import conflicting, labels_in_words
from blemish.data.dataset import Dataset, Problem, Sample
from blemish.report.audit_answer import audit_answer
from blemish.report.pages import Thumbnail, check_page, write_page
from blemish.report.tables import check_table, write_table
from blemish.report.thumbnails import Subject, thumbnails
from blemish.tasks import TASKS

AUDIT_PAGE = "audit.html"

_TEMPLATE, _DOCUMENT, _TABLE = "audit.html", "audit.json", "audit.csv"
_COLUMNS = ("verdict", "kind", "file", "in_split", "same_part_as", "message", "remedy")
"""A table with a `verdict` is never taken for labels, so it may be written inside the data folder."""
_EXAMPLES, _EXAMPLES_PER_CLASS = 24, 3
_SUSPECT = "suspect"


class _Entry(NamedTuple):
    """A problem as the page lists it."""

    problem: Problem
    pictures: list[Thumbnail]
    members: Sequence[str]
    """All images of its leak or set of copies."""


def check_audit_folder(folder: Path) -> None:
    """Refuse a folder in which an audit would replace anything but an earlier audit's files."""
    check_page(folder / AUDIT_PAGE, _TEMPLATE)
    check_table(folder / _TABLE, _COLUMNS)
    keys = ("task", "format", "problems", "duplicates", "leaks")
    check_json_replaceable(folder / _DOCUMENT, "an earlier audit", keys)


def write_audit(folder: Path, audit: Audit) -> None:
    """Write `audit.html`, `audit.csv` and `audit.json`. Each lists every problem."""
    dataset, document, kinds = audit.dataset, audit.to_dict(), audit.by_kind()
    samples = {sample.name: sample for sample in dataset.samples}
    related = {kind: audit.related(kind) for kind in kinds}
    members = {p: related[p.kind].get(p.file, []) for p in audit.problems}
    examples = _examples(dataset)
    suspects = [
        Subject(samples[s.file], s.message, found=[Detection("in doubt", s.score, s.box)] if s.box else ())
        for s in audit.suspects
    ]
    subjects = {
        p: list(map(_subject, _telling(p.kind, [samples[name] for name in members[p] or [p.file] if name in samples])))
        for p in audit.problems
    }
    leaking = {name for leak in audit.leaks for name in leak}
    subjects |= {p: [] for p in subjects if p.kind == "duplicate" and p.file in leaking}  # shown as leaks already
    # Pictures are made in one call, which shares the page's room among them and serves the first ones first.
    order = [
        (None, examples),
        *((p, own) for p, own in subjects.items() if p.kind != "duplicate"),
        (_SUSPECT, suspects),
        *((p, own) for p, own in subjects.items() if p.kind == "duplicate"),
    ]
    made = iter(thumbnails([subject for _, own in order for subject in own], dataset.bit_depth))
    pictures = {key: list(islice(made, len(own))) for key, own in order}
    write_page(
        folder / AUDIT_PAGE,
        _TEMPLATE,
        name=dataset.root.resolve().name,
        unit=TASKS[dataset.task].unit,
        audit=document,
        answer=audit_answer(audit),
        counts=audit.counts(),
        sections=[
            (kind, need_of(kind), remedies(problems), [_Entry(p, pictures[p], members[p]) for p in problems])
            for kind, problems in kinds.items()
        ],
        suspects=list(zip(audit.suspects, pictures[_SUSPECT], strict=True)),
        doubted_labels=DOUBTED_LABELS,
        examples=pictures[None],
        table=_TABLE,
    )
    write_table(folder / _TABLE, _COLUMNS, _rows(audit, members, samples))
    write_file(folder / _DOCUMENT, json.dumps(document, ensure_ascii=False, indent=2) + "\n")


def _subject(sample: Sample) -> Subject:
    return Subject(sample, ": ".join(filter(None, (sample.split, labels_in_words(sample)))))


def _examples(dataset: Dataset) -> list[Subject]:
    """Return the first few images of each class."""
    each = max(1, min(_EXAMPLES_PER_CLASS, _EXAMPLES // max(1, len(dataset.classes))))
    chosen: dict[str, Sample] = {}
    for label in dataset.classes[:_EXAMPLES]:
        chosen |= islice(((s.name, s) for s in dataset.samples if label in s.labels and s.name not in chosen), each)
    return [Subject(sample, sample.label or "") for sample in chosen.values()]


def _telling(kind: str, samples: Sequence[Sample]) -> list[Sample]:
    """Choose the images that show a problem side by side: one from each split of a leak, and otherwise two."""
    if kind == "leak":
        return list({sample.split or "train": sample for sample in reversed(samples)}.values())[::-1]
    return [*samples[:1], *(conflicting(samples) if kind == "conflicting-labels" else samples[1:])[:1]]


def _rows(audit: Audit, members: dict[Problem, list[str]], samples: dict[str, Sample]) -> Iterator[Sequence[object]]:
    """Yield a row for each file of each problem. The first row of a set of images has the message."""

    def split(name: str) -> str | None:
        return samples[name].split if name in samples else None

    for problem in audit.problems:
        start = need_of(problem.kind), problem.kind
        first = problem.file if members[problem] else ""
        yield *start, problem.file, split(problem.file), first, problem.message, problem.remedy
        yield from ((*start, name, split(name), first, "", problem.remedy) for name in members[problem][1:])
    for suspect in audit.suspects:
        yield CHECK, suspect.kind, suspect.file, split(suspect.file), "", suspect.message, DOUBTED_LABELS

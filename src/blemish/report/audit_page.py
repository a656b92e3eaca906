"""An audit as one page with pictures, and as JSON."""

import json
from collections.abc import Sequence
from pathlib import Path

from blemish.core.files import check_json_replaceable, write_file
from blemish.core.results import Detection
from blemish.data.audit import Audit
from blemish.report.pages import Thumbnail, check_page, thumbnail, write_page
from blemish.tasks import TASKS

AUDIT_PAGE = "audit.html"

_TEMPLATE, _DOCUMENT = "audit.html", "audit.json"
_PICTURES, _GROUPS, _PICTURES_PER_GROUP, _ROWS = 12, 6, 6, 100


def check_audit_folder(folder: Path) -> None:
    """Refuse a folder in which an audit would replace anything but an earlier audit's files."""
    check_page(folder / AUDIT_PAGE, _TEMPLATE)
    keys = ("task", "format", "problems", "duplicates", "leaks")
    check_json_replaceable(folder / _DOCUMENT, "an earlier audit", keys)


def write_audit(folder: Path, audit: Audit) -> None:
    """Write `audit.html` and `audit.json`."""
    dataset = audit.dataset
    samples = {sample.name: sample for sample in dataset.samples}

    def picture(name: str, caption: str = "", found: Sequence[Detection] = ()) -> Thumbnail:
        return thumbnail(samples[name], dataset.bit_depth, caption or samples[name].label or "", found, longest=256)

    sections = []
    for kind, problems in audit.by_kind().items():
        files = list(dict.fromkeys(problem.file for problem in problems if problem.file in samples))
        if kind in ("leak", "duplicate", "conflicting-labels"):
            group_of = {
                name: group for group in (audit.leaks if kind == "leak" else audit.duplicates) for name in group
            }
            galleries = [group_of[name][:_PICTURES_PER_GROUP] for name in files[:_GROUPS]]
        else:
            galleries = [files[:_PICTURES]] if files else []
        sections.append((kind, problems, [[picture(name) for name in names] for names in galleries]))
    suspects = [
        picture(s.file, s.message, [Detection("?", s.score, s.box)] if s.box else ())
        for s in audit.suspects[: 2 * _PICTURES]
    ]
    document = audit.to_dict()
    name = dataset.root.resolve().name
    write_page(
        folder / AUDIT_PAGE,
        _TEMPLATE,
        name=name,
        unit=TASKS[dataset.task].unit,
        audit=document,
        counts=audit.counts(),
        sections=sections,
        suspects=suspects,
        rows=_ROWS,
    )
    write_file(folder / _DOCUMENT, json.dumps(document, ensure_ascii=False, indent=2) + "\n")

"""An audit as one page with pictures, and as JSON."""

import json
from collections.abc import Sequence
from pathlib import Path

from blemish.core.files import check_json_replaceable, write_file
from blemish.core.results import Detection
from blemish.data.audit import Audit
from blemish.report.pages import Thumbnail, check_page, thumbnail, write_page

AUDIT_PAGE = "audit.html"

_TEMPLATE, _DOCUMENT = "audit.html", "audit.json"
_PICTURES, _GROUPS, _PICTURES_PER_GROUP, _ROWS = 12, 6, 6, 100


def write_audit(folder: Path, audit: Audit) -> None:
    """Write `audit.html` and `audit.json`. Existing files are replaced only if they are from an earlier audit."""
    check_page(folder / AUDIT_PAGE, _TEMPLATE)
    check_json_replaceable(
        folder / _DOCUMENT, "an earlier audit", ("task", "format", "problems", "duplicates", "leaks")
    )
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
        audit=document,
        counts=audit.counts(),
        sections=sections,
        suspects=suspects,
        rows=_ROWS,
    )
    write_file(folder / _DOCUMENT, json.dumps(document, ensure_ascii=False, indent=2) + "\n")

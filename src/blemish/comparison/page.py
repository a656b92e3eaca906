"""A comparison as one page with pictures, as a table of the changed verdicts, and as JSON."""

import json
from dataclasses import replace
from pathlib import Path

import msgspec

from blemish.comparison.result import Change, Comparison
from blemish.core.files import check_json_replaceable, write_file
from blemish.report.names import FIGURE_MEANINGS, FIGURE_NAMES
from blemish.report.pages import check_page, write_page
from blemish.report.tables import check_table, write_table
from blemish.report.thumbnails import Subject, thumbnails

COMPARISON_PAGE = "compare.html"

_DOCUMENT, _TABLE = "compare.json", "changed.csv"


def check_comparison_folder(folder: Path) -> None:
    """Refuse a folder in which a comparison would replace anything but an earlier one's files."""
    check_page(folder / COMPARISON_PAGE, COMPARISON_PAGE)
    check_table(folder / _TABLE, Change.__struct_fields__)
    check_json_replaceable(folder / _DOCUMENT, "an earlier comparison", ("old", "new", "differences", "changed"))


def write_comparison(folder: Path, comparison: Comparison, data: str, bit_depth: int | None) -> None:
    """Write `compare.html`, `changed.csv` and `compare.json`. `data` names the images in the title."""
    subjects = [
        Subject(sample, f"{side}: {result.verdict} at risk {result.risk:.2f} ({result.reason})", result)
        for sample, *results in comparison.evidence
        for side, result in zip(("Old", "New"), results, strict=True)
    ]
    pictures = [replace(picture, name="") for picture in thumbnails(subjects, bit_depth)]
    labels = [list(dict.fromkeys(sample.labels)) for sample, _, _ in comparison.evidence]
    write_page(
        folder / COMPARISON_PAGE,
        COMPARISON_PAGE,
        comparison=comparison,
        data=data,
        changes=list(zip(comparison.changed, labels, pictures[::2], pictures[1::2], strict=True)),
        names=FIGURE_NAMES,
        meanings=FIGURE_MEANINGS,
    )
    write_table(folder / _TABLE, Change.__struct_fields__, map(msgspec.structs.astuple, comparison.changed))
    write_file(folder / _DOCUMENT, json.dumps(comparison.to_dict(), ensure_ascii=False, indent=2) + "\n")

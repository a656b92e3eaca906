"""Write a comparison of two surveys as `changes.html` and `changes.csv`."""

from collections import Counter
from dataclasses import astuple, fields
from pathlib import Path

from blemish.core.errors import BlemishError
from blemish.report.charts import Strip, chart_uri, strip_chart
from blemish.report.pages import check_page, write_page
from blemish.report.tables import check_table, write_table
from blemish.road.changes import Changes, SectionChange
from blemish.road.page import LISTED_SECTIONS, STRIP_INCHES, format_chainage, format_span

CHANGES_PAGE, CHANGES_TABLE = "changes.html", "changes.csv"

_COLUMNS = [field.name for field in fields(SectionChange)]
_COLOURS = {"worse": "#a50026", "better": "#2c7bb6", "same": "#59636e"}
_NUMBERED = 5


def write_changes(changes: Changes, out: Path, title: str) -> None:
    """Write both files into the folder `out`, replacing only those of an earlier comparison."""
    if out.is_file():
        raise BlemishError(f"{out} is a file. Give a folder for the comparison.")
    check_page(out / CHANGES_PAGE, CHANGES_PAGE)
    check_table(out / CHANGES_TABLE, _COLUMNS)
    sections = changes.sections
    write_table(out / CHANGES_TABLE, _COLUMNS, map(astuple, sections))
    has_index = any(own.old_pci is not None for own in sections)
    strip = Strip(
        [*(own.start_m for own in sections), sections[-1].end_m],
        [own.loss for own in sections],
        [own.change for own in sections],
        [own.compared_m / max(own.end_m - own.start_m, 0.01) for own in sections],
        [sections.index(own) for own in changes.worse[:_NUMBERED]],
    )
    counts, name = Counter(own.change for own in sections), "PCI lost" if has_index else "more distresses"
    widths = STRIP_INCHES if counts.keys() & _COLOURS else ()
    write_page(
        out / CHANGES_PAGE,
        CHANGES_PAGE,
        title=title,
        changes=changes,
        counts=counts,
        has_index=has_index,
        strips=[chart_uri(strip_chart(strip, _COLOURS, name, format_chainage, inches)) for inches in widths],
        listed=sorted((own for own in sections if own.change in _COLOURS), key=lambda own: -own.loss)[:LISTED_SECTIONS],
        table=CHANGES_TABLE,
        span=format_span,
    )

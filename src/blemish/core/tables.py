"""CSV that a spreadsheet opens without running any cell as a formula."""

import csv
import io
from collections.abc import Iterable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if text.lstrip("'").startswith(_FORMULA_STARTS) else text


def from_text_cell(cell: str) -> str:
    """Remove the apostrophe that `as_text_cell` added."""
    return cell[1:] if cell.startswith("'") and cell.lstrip("'").startswith(_FORMULA_STARTS) else cell


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Format rows as CSV, with every text cell passed through `as_text_cell`."""
    out = io.StringIO()
    csv.writer(out).writerows([as_text_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return out.getvalue()

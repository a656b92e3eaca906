"""The CSV files that go with a page."""

import codecs
from collections.abc import Iterable, Sequence
from pathlib import Path

from blemish.core.files import check_replaceable, write_file
from blemish.core.tables import csv_text


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a table. It begins with a byte order mark, for Excel, unless it is plain ASCII."""
    text = csv_text((columns, *rows))
    write_file(path, text if text.isascii() else codecs.BOM_UTF8.decode() + text)


def check_table(path: Path, columns: Sequence[str]) -> None:
    """Raise a `BlemishError` if `path` exists and is not an earlier table with these columns."""
    check_replaceable(path, "an earlier table of this kind", csv_text([columns]).encode(), within=len(codecs.BOM_UTF8))

"""Reading text, JSON, YAML, TOML, XML and CSV files as people save them, within limits of size and nesting."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeVar
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

import msgspec
import yaml
from bs4.dammit import EncodingDetector, UnicodeDammit
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from blemish.core.errors import BlemishError
from blemish.core.tables import from_text_cell

MAX_DOCUMENT_BYTES = 512 * 2**20
MAX_SETTINGS_BYTES = 2**20
MAX_NESTING = 64

# The strictest first. GB2312 is the everyday subset of GBK: all of GBK would also accept most Windows-1252 text.
_ENCODINGS = ("utf-8", "gb2312", "windows-1252", "gb18030")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 50

Document = TypeVar("Document")


class BrokenFileError(BlemishError):
    """A label or settings file cannot be understood. The message leaves it to the caller to name the file."""


def _read_bytes(path: Path, limit: int) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise BrokenFileError(f"the file is larger than the limit of {limit // 2**20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise BrokenFileError(error.strerror or str(error)) from error


def read_text(path: Path, limit: int = MAX_DOCUMENT_BYTES) -> str:
    """Read a text file of at most `limit` bytes, in any common encoding."""
    return _text(_read_bytes(path, limit))


def _text(data: bytes, declared: Sequence[str] = ()) -> str:
    text = UnicodeDammit(data, user_encodings=[*declared, *_ENCODINGS]).unicode_markup if data else ""
    return (text or "").replace("\0", "")  # fixed-width exports pad with NULs


def opening(path: Path) -> str:
    """Return the ASCII characters in a file's first 8 KiB, which are enough to tell label formats apart."""
    try:
        with path.open("rb") as file:
            return file.read(8192).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError:
        return ""


def read_json(path: Path, kind: type[Document]) -> Document:
    """Read a JSON file and validate it as `kind`. Raise `BrokenFileError` if it does not fit."""
    try:
        return msgspec.json.decode(read_text(path), type=kind, strict=False)
    except msgspec.DecodeError as error:
        raise BrokenFileError(str(error)) from error
    except RecursionError as error:
        raise _too_deep() from error


def read_yaml(path: Path, kind: type[Document]) -> Document:
    """Read a YAML file and validate it as `kind`. Raise `BrokenFileError` if it does not fit."""
    text = read_text(path, MAX_SETTINGS_BYTES)
    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise _too_deep()
        # The base loader keeps every value a string, so a class named `no` or `01` keeps its name.
        return msgspec.convert(yaml.load(text, yaml.BaseLoader) or {}, kind, strict=False)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise BrokenFileError(" ".join(str(error).split())) from error


def read_toml(path: Path, kind: type[Document]) -> Document:
    """Read a TOML file and validate it as `kind`. Raise a `BlemishError` that names the file if it does not fit."""
    try:
        return msgspec.toml.decode(read_text(path, MAX_SETTINGS_BYTES), type=kind)
    except (msgspec.DecodeError, BrokenFileError) as error:
        raise BlemishError(f"{path}: {error}. Correct the file.") from error
    except RecursionError as error:
        raise BlemishError(f"{path}: {_too_deep()}. Correct the file.") from error


class _ShallowTree(TreeBuilder):
    """A tree builder that limits nesting, and strips namespaces and letter case from tags."""

    depth = 0

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise _too_deep()
        return super().start(tag.rpartition("}")[2].lower(), attributes)

    def end(self, tag: str, /) -> Element:
        self.depth -= 1
        return super().end(tag.rpartition("}")[2].lower())


def read_xml(path: Path) -> Element:
    """Read an XML file and return its root. Tags are in lower case and have no namespace."""
    parser = DefusedXMLParser(target=_ShallowTree())
    data = _read_bytes(path, MAX_DOCUMENT_BYTES)
    declared = EncodingDetector.find_declared_encoding(data) or "utf-8"
    try:
        # Real UTF-16 has a byte order mark. .NET declares it in files that it then saves as UTF-8.
        parser.feed(_text(data, [] if declared.startswith("utf") else [declared]).lstrip())
        root: Element = parser.close()
    except DefusedXmlException as error:
        raise BrokenFileError("XML entities are not allowed") from error
    except ParseError as error:
        raise BrokenFileError(f"not valid XML: {error}") from error
    return root


def _too_deep() -> BrokenFileError:
    return BrokenFileError("the file is nested deeper than the limit")


def decimal_mark(cells: Iterable[str], default: str | None = None) -> str:
    """Return the decimal mark, "." or ",", of numbers that were written together, such as a table's column.

    `1,250` alone could be either. If no other cell decides, the result is `default`, or without one an error.
    """
    cells = list(cells)
    with_comma = [cell for cell in cells if "," in cell]
    if not with_comma or any(re.search(r",.*[.,]", cell) for cell in with_comma):
        return "."
    if not all(map(_MAY_BE_THOUSANDS.fullmatch, with_comma)):
        return ","
    if any(re.fullmatch(r"[-+]?\d+\.(\d{1,2}|\d{4,})", cell) for cell in cells):
        return "."
    if default is None:
        raise BrokenFileError(f"the comma in {with_comma[0]!r} may mark thousands or decimals; write a point or none")
    return default


def number(text: str | None, what: str, mark: str = ",") -> float:
    """Parse a finite number, or raise a `BrokenFileError` that calls it `what`.

    A lone comma is a decimal comma unless `mark`, from `decimal_mark`, is a point.
    """
    plain = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))", "", unicodedata.normalize("NFKC", text or "").strip()).replace(
        "\u2212", "-"
    )
    if mark == "," and re.fullmatch(r"[^,]*,[^,.]*", plain):
        plain = plain.replace(".", "").replace(",", ".")
    try:
        value = float(re.sub(r",(?=\d{3}(?!\d))", "", plain))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise BrokenFileError(f"{what} is {(text or '')[:40]!r}, not a number")
    return value


def heading_key(cell: str) -> str:
    """Return a key that is equal for all spellings of one heading, such as `File Name` and `file_name`."""
    return re.sub(r"[\W_]", "", cell.casefold())


def find_table(path: Path, is_header: Callable[[list[str]], bool]) -> tuple[list[str], list[list[str]]] | None:
    """Find the first row whose `heading_key`s satisfy `is_header`, with any separator.

    Return that header and the rows under it, padded to its length, or None if there is no such row.
    """
    text = read_text(path)
    for separator in _separators(text):
        rows = _rows(text, separator)
        for header in islice(rows, _ROWS_ABOVE_HEADER):
            if is_header([heading_key(cell) for cell in header]):
                return header, [row + [""] * (len(header) - len(row)) for row in rows if any(row) and row != header]
    return None


def column_places(headings: Sequence[str], columns: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return the position of each role that has one of its headings in `headings`, preferring the earlier name."""
    return {
        role: headings.index(heading)
        for role, names in columns.items()
        if (heading := next((name for name in names if name in headings), None))
    }


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], required: Sequence[str]
) -> list[dict[str, str]] | None:
    """Read a table's rows as dictionaries by role. `columns` lists the headings that each role can have.

    Return None if no header has all the `required` roles.
    """
    table = find_table(path, lambda headings: set(required) <= set(column_places(headings, columns)))
    if table is None:
        return None
    places = column_places([heading_key(cell) for cell in table[0]], columns)
    return [{role: row[place] for role, place in places.items()} for row in table[1]]


def read_pairs(path: Path) -> list[list[str]]:
    """Read a table that has two columns and no header. Return no rows if the file is anything else."""
    text = read_text(path)
    tables = ([row for row in _rows(text, separator) if any(row)] for separator in _separators(text))
    return next((rows for rows in tables if all(len(row) == 2 for row in rows)), [])


def _separators(text: str) -> list[str]:
    """Return the separators to try. A space is one only in a file that has none of the usual ones."""
    return [separator for separator in _SEPARATORS if separator in text] or [" "]


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    try:
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True):
            yield [from_text_cell(cell.strip()) for cell in row]
    except csv.Error as error:
        raise BrokenFileError(f"not a valid table: {error}") from error

"""Label files as people save them, within stated limits of size and nesting."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeVar
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

import msgspec
import yaml
from charset_normalizer import from_bytes
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from blemish.core.errors import BlemishError
from blemish.core.tables import from_text_cell

MAX_DOCUMENT_BYTES = 512 * 2**20
MAX_SETTINGS_BYTES = 2**20
MAX_NESTING = 64

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "gb18030", "cp1252"]
_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 50

Document = TypeVar("Document")


class BrokenFileError(BlemishError):
    """A label or settings file cannot be understood. The message leaves it to the caller to name the file."""


def read_text(path: Path, limit: int = MAX_DOCUMENT_BYTES) -> str:
    try:
        if path.stat().st_size > limit:
            raise BrokenFileError(f"the file is larger than the limit of {limit // 2**20} MiB")
        data = path.read_bytes()
    except OSError as error:
        raise BrokenFileError(error.strerror or str(error)) from error
    # The threshold is off because lists of numbers and file names look like noise to the library's prose test.
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False)
    # Accented letters in UTF-8 are valid GBK too, and the library can prefer that. The reverse hardly ever happens.
    text = max(readings, key=lambda reading: "utf_8" in reading.could_be_from_charset, default=None)
    if text is None:
        raise BrokenFileError("the file is not UTF-8, UTF-16, GBK or Windows-1252 text")
    return str(text).lstrip("\ufeff").replace("\0", "")  # fixed-width exports pad with NULs


def opening(path: Path) -> str:
    """The ASCII in a file's first kilobytes, which is enough to tell label formats apart."""
    try:
        with path.open("rb") as file:
            return file.read(8192).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError:
        return ""


def read_json(path: Path, kind: type[Document]) -> Document:
    try:
        return msgspec.json.decode(read_text(path), type=kind, strict=False)
    except msgspec.DecodeError as error:
        raise BrokenFileError(str(error)) from error
    except RecursionError as error:
        raise _too_deep() from error


def read_yaml(path: Path, kind: type[Document]) -> Document:
    text = read_text(path, MAX_SETTINGS_BYTES)
    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise _too_deep()
        # The base loader keeps every value a string, so a class named `no` or `01` keeps its name.
        return msgspec.convert(yaml.load(text, yaml.BaseLoader), kind, strict=False)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise BrokenFileError(" ".join(str(error).split())) from error


def read_toml(path: Path, kind: type[Document]) -> Document:
    try:
        return msgspec.toml.decode(read_text(path, MAX_SETTINGS_BYTES), type=kind)
    except (msgspec.DecodeError, BrokenFileError) as error:
        raise BlemishError(f"{path}: {error}. Correct the file.") from error
    except RecursionError as error:
        raise BlemishError(f"{path}: {_too_deep()}. Correct the file.") from error


class _ShallowTree(TreeBuilder):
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
    """Tags come in lower case and without namespace."""
    parser = DefusedXMLParser(target=_ShallowTree())
    try:
        parser.feed(read_text(path).lstrip())
        root: Element = parser.close()
    except DefusedXmlException as error:
        raise BrokenFileError("XML entities are not allowed") from error
    except ParseError as error:
        raise BrokenFileError(f"not valid XML: {error}") from error
    return root


def _too_deep() -> BrokenFileError:
    return BrokenFileError("the file is nested deeper than the limit")


def number(text: str | None, what: str) -> float:
    """Reads a decimal comma too."""
    try:
        return float((text or "").strip().replace(",", "."))
    except ValueError:
        raise BrokenFileError(f"{what} is {(text or '')[:40]!r}, not a number") from None


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], required: Sequence[str]
) -> list[dict[str, str]] | None:
    """Rows by column role, or None if no header has the required roles. `columns` lists each role's headings."""
    text = read_text(path)
    for separator in _SEPARATORS:
        rows = _rows(text, separator)
        for header in islice(rows, _ROWS_ABOVE_HEADER):
            headings = [re.sub(r"[\W_]", "", cell.casefold()) for cell in header]
            places = {
                role: headings.index(heading)
                for role, names in columns.items()
                if (heading := next((name for name in names if name in headings), None))
            }
            if all(role in places for role in required):
                return [
                    {role: row[place] if place < len(row) else "" for role, place in places.items()}
                    for row in rows
                    if any(row) and row != header
                ]
    return None


def read_pairs(path: Path) -> list[list[str]]:
    """The rows of a table with two columns and no header; empty if it is not one."""
    text = read_text(path)
    tables = ([row for row in _rows(text, separator) if any(row)] for separator in _SEPARATORS)
    return next((rows for rows in tables if all(len(row) == 2 for row in rows)), [])


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    try:
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True):
            yield [from_text_cell(cell.strip()) for cell in row]
    except csv.Error as error:
        raise BrokenFileError(f"not a valid table: {error}") from error

"""Results as a stream of JSON lines or CSV rows in a file, which a stopped job can go on with."""

import csv
import hashlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, cast

import msgspec

from blemish.core.errors import BlemishError
from blemish.core.files import spelled
from blemish.core.results import Result, Verdict, worst
from blemish.core.tables import csv_text, from_text_cell

_COLUMNS = Result.__struct_fields__
_HEADER = csv_text([_COLUMNS]).encode()
_SECONDS_BETWEEN_FLUSHES = 0.02


def appending(file: IO[bytes]) -> Callable[[bytes], None]:
    """Rows that follow one another at once go out together: a call to the system for each would slow the workers."""
    flushed = 0.0

    def append(row: bytes) -> None:
        nonlocal flushed
        file.write(row)
        if (now := time.monotonic()) - flushed >= _SECONDS_BETWEEN_FLUSHES:
            file.flush()
            flushed = now

    return append


def json_line(result: Result) -> bytes:
    spelt = msgspec.structs.replace(
        result, image=spelled(result.image or ""), part=result.part and spelled(result.part)
    )
    return msgspec.json.encode(spelt) + b"\n"


def csv_line(result: Result) -> bytes:
    cells = msgspec.structs.asdict(result) | {"detections": msgspec.json.encode(result.detections).decode()}
    return csv_text([cells.values()]).encode("utf-8", "backslashreplace")


@dataclass
class Tally:
    verdicts: Counter[str] = field(default_factory=Counter)
    errors: int = 0
    tiled: int = 0
    parts: dict[str, tuple[Verdict, int]] = field(default_factory=dict)
    """Each part's worst verdict, and its number of shots."""

    def add(self, verdict: Verdict, error: str | None, part: str | None, tiles: int) -> None:
        self.verdicts[verdict] += 1
        self.errors += bool(error)
        self.tiled += bool(tiles)
        if part:
            before, shots = self.parts.get(part, ("pass", 0))
            self.parts[part] = worst(before, verdict), shots + 1


class RowFile:
    """Creating one only checks and reads; the file is first touched by `open`."""

    def __init__(self, path: Path, resume: bool) -> None:
        if path.suffix.lower() not in (".jsonl", ".csv"):
            raise BlemishError(f"Cannot tell the format of {path}. End its name in .jsonl or .csv.")
        self.path, self._is_csv = path, path.suffix.lower() == ".csv"
        self.tally = Tally()
        self._done = Counter[bytes]()
        self._whole_bytes = 0
        if path.exists() and path.stat().st_size:
            if not resume:
                raise BlemishError(f"{path} already exists. Pass --resume to go on with it, or choose another name.")
            self._read_earlier_rows()

    def is_done(self, image: str) -> bool:
        """True once for each row that the image already has."""
        if not self._done or not self._done[key := _key(image)]:
            return False
        self._done[key] -= 1
        return True

    def open(self) -> IO[bytes]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.path.is_file():
            os.truncate(self.path, self._whole_bytes)
        file = self.path.open("ab")
        if self._is_csv and not self._whole_bytes:
            file.write(_HEADER)
        return file

    def line(self, result: Result) -> bytes:
        return csv_line(result) if self._is_csv else json_line(result)

    def _read_earlier_rows(self) -> None:
        foreign = BlemishError(f"{self.path} does not hold rows from `blemish predict`. Choose another name.")
        csv.field_size_limit(2**24)
        for record in self._records():
            if not self._whole_bytes:
                start = _HEADER if self._is_csv else b'{"image":'
                if not start.startswith(record[: len(start)]):
                    raise foreign
            if not self._is_whole(record):
                if not self._is_csv and _is_other_json(record):
                    raise foreign
                return
            if self._whole_bytes or not self._is_csv:
                try:
                    row = self._parse(record)
                    self._done[_key(row["image"])] += 1
                    self.tally.add(cast(Verdict, row["verdict"]), row["error"], row["part"], int(row["tiles"]))
                except (ValueError, KeyError, TypeError, csv.Error) as error:
                    raise foreign from error
            self._whole_bytes += len(record)

    def _parse(self, record: bytes) -> dict[str, str]:
        if self._is_csv:
            return dict(zip(_COLUMNS, map(from_text_cell, next(csv.reader([record.decode()]))), strict=True))
        row: dict[str, str] = msgspec.json.decode(record)
        return row

    def _is_whole(self, record: bytes) -> bool:
        return record.endswith(b"\n") and not (self._is_csv and record.count(b'"') % 2)

    def _records(self) -> Iterator[bytes]:
        """A quoted CSV cell can hold line breaks. The last record may be torn."""
        record = b""
        with self.path.open("rb") as file:
            for line in file:
                record += line
                if self._is_whole(record):
                    yield record
                    record = b""
        if record:
            yield record


def _is_other_json(record: bytes) -> bool:
    """Another program's last line may lack its line break too, but a torn row of ours is no JSON or a whole result."""
    try:
        msgspec.json.decode(record, type=Result)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        return isinstance(error, msgspec.ValidationError)
    return False


def _key(image: str) -> bytes:
    """The same for each spelling of a path, such as `.\\Photos\\1.jpg` and `photos/1.jpg` on Windows."""
    path = os.path.normcase(os.path.normpath(spelled(image)))
    return hashlib.blake2b(path.encode(), digest_size=12).digest()

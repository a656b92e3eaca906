"""Finding images on disk, and replacing files so that no reader ever sees half of one."""

import glob
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from blemish.core.errors import BlemishError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".dib", ".tif", ".tiff", ".webp", ".avif"),
    *(".gif", ".jp2", ".j2k", ".pbm", ".pgm", ".ppm", ".pnm"),
    # These cannot be decoded. They are listed so that each gets a row that says so.
    *(".heic", ".heif", ".hif", ".jxl", ".exr", ".hdr", ".tga", ".psd", ".dcm", ".raw"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
)
_SIDECAR_SUFFIXES = (".txt", ".json", ".jsonl", ".xml", ".csv", ".yaml", ".yml", ".md", ".log", ".db", ".ini")
LITTER_FOLDERS = {"__macosx", "@eadir", "$recycle.bin", "system volume information"}
_PAUSES_WHILE_IN_USE = (0.02, 0.05, 0.1, 0.3, 0.5, 1.0, 2.0)
_NUMBER = re.compile(r"([0-9]{1,100})")


def natural_key(name: str) -> tuple[object, str]:
    """Return a sort key that ignores letter case and puts `2.jpg` before `10.jpg`."""
    pieces: list[Any] = _NUMBER.split(name.casefold())
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, name


def spelled(name: str) -> str:
    """Return a file name as valid Unicode, with backslash escapes for any bytes that could not be decoded."""
    return name.encode("utf-8", "backslashreplace").decode()


def is_image_name(name: str) -> bool:
    """Say whether a name has an image's suffix, including those of formats that cannot be decoded."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def matched(pattern: str | None, path: str) -> str | None:
    """Return what a regular expression, or its groups, match in a file's name, or else in its path."""
    return (found := match_in_path(pattern, path)) and found[1]


def match_in_path(pattern: str | None, path: str) -> tuple[str, str] | None:
    """Return the folder in which the pattern's match begins, and the text that `matched` gives."""
    if pattern is None:
        return None
    path = path.replace("\\", "/")  # on any system: a Windows client may send it to a worker or a server
    name = path.rpartition("/")[2]
    try:
        match = re.search(pattern, name) or re.search(pattern, path)
    except re.error as error:
        raise BlemishError(f"The pattern {pattern!r} is not a regular expression: {error}.") from error
    if match is None:
        return None
    start = len(path) - len(match.string) + match.start() + match[0].startswith("/")
    return path[:start].rpartition("/")[0], "/".join(filter(None, match.groups())) or match[0]


def check_outside(out: Path, inputs: str | os.PathLike[str], what: str = "the data folder") -> None:
    """Refuse an output path that lies inside the folder `inputs`, which the message calls `what`."""
    if out.resolve().is_relative_to(Path(inputs).resolve()):
        raise BlemishError(f"{out} is inside {what}. Choose a folder outside it.")


def check_replaceable(path: Path, what: str, mark: bytes, within: int = 0) -> None:
    """Refuse to replace a file unless it is `what`, known by a `mark` that begins in its first `within` bytes."""
    if not path.exists():
        return
    with path.open("rb") as file:
        if mark not in file.read(within + len(mark)):
            raise _not_replaceable(path, what)


def check_json_replaceable(path: Path, what: str, keys: Iterable[str]) -> None:
    """Refuse to replace a file unless it is `what`: a JSON object with all of these keys."""
    schema = msgspec.defstruct("Document", list(keys))
    try:
        if path.exists():
            msgspec.json.decode(path.read_bytes(), type=schema)
    except (ValueError, RecursionError) as error:
        raise _not_replaceable(path, what) from error


def _not_replaceable(path: Path, what: str) -> BlemishError:
    return BlemishError(f"{path} is not {what}, and would be replaced. Choose another place, or remove it.")


def walk(folder: str, in_order: bool = True, _ancestors: frozenset[str] = frozenset()) -> Iterator[str]:
    """Yield every file under a folder, skipping hidden files and system folders. `in_order` sorts them naturally."""
    real = os.path.realpath(folder)
    if real in _ancestors:  # a link back up the tree
        return
    with os.scandir(folder) as scan:
        names = {e.name: e.is_dir() for e in scan if e.name[0] != "." and e.name.lower() not in LITTER_FOLDERS}
    for name in sorted(names, key=natural_key) if in_order else names:
        path = os.path.join(folder, name)  # noqa: PTH118 (Path would tidy away the user's spelling)
        if names[name]:
            yield from walk(path, in_order, _ancestors | {real})
        else:
            yield path


def expand_wildcards(paths: list[str]) -> list[str]:
    """Expand `*` and `?`, which Windows' shells leave to the program. Brackets are common in names and stay literal."""

    def matches(path: str) -> list[str]:
        if not {"*", "?"} & set(path) or os.path.lexists(path):
            return []
        return sorted(glob.glob(path.replace("[", "[[]"), recursive=True), key=natural_key)  # noqa: PTH207

    return [match for path in paths for match in matches(path) or [path]]


def find_images(paths: Iterable[str | os.PathLike[str]], skipped: list[str] | None = None) -> Iterator[str]:
    """Yield files as they are given, and the images under each folder, known by their suffix or their content.

    Any other file in those folders, apart from labels and notes, is added to `skipped`.
    """
    for path in (os.fspath(given) for given in paths):
        if not os.path.isdir(path):  # noqa: PTH112 (making a Path takes longer than the test)
            yield path
            continue
        for file in walk(path):
            if is_image_name(file):
                yield file
            elif not file.lower().endswith(_SIDECAR_SUFFIXES):
                if _holds_an_image(file):
                    yield file
                elif skipped is not None:
                    skipped.append(file)


def _holds_an_image(path: str) -> bool:
    from blemish.core.image_files import has_image_header  # here, so that the command starts without NumPy

    return Path(path).is_file() and has_image_header(path)


def common_folder(paths: Iterable[str | os.PathLike[str]]) -> str:
    """Return the deepest folder that holds all the given files and folders, or "" if they are on several drives."""
    folders = {path if path.is_dir() else path.parent for path in (Path(given).absolute() for given in paths)}
    try:
        return os.path.commonpath(list(folders))
    except ValueError:
        return ""


def _retrying(change: Callable[..., object], *arguments: object) -> None:
    """Call `change`, and retry for a few seconds if permission is denied.

    Windows refuses to move a file that is open, and virus scanners open every new one for a moment.
    """
    for pause in _PAUSES_WHILE_IN_USE:
        with suppress(PermissionError):
            change(*arguments)
            return
        time.sleep(pause)
    change(*arguments)


def try_to_remove(path: Path) -> bool:
    """Delete a file if it exists. Return False if that fails, as it does for an open file on Windows."""
    try:
        path.unlink(missing_ok=True)
    except OSError:
        return False
    return True


@contextmanager
def replacing(target: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `target` atomically when the block succeeds.

    With `durable`, the content is flushed to disk first.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.stem[:40]}.{os.getpid()}-{threading.get_ident()}.partial{target.suffix}")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
        _retrying(partial.replace, target)
    finally:
        try_to_remove(partial)


def remove_partial_files(folder: Path) -> None:
    """Delete the temporary files that interrupted calls of `replacing` left in a folder."""
    for path in folder.glob(".*.[0-9]*-[0-9]*.partial*"):
        try_to_remove(path)


def write_file(target: Path, content: str | bytes) -> None:
    """Write a file atomically, with text as UTF-8."""
    with replacing(target) as partial:
        partial.write_bytes(content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content)


@contextmanager
def building(target: Path) -> Iterator[Path]:
    """Yield a temporary folder to fill, which becomes `target` when the block succeeds.

    The target must be absent or empty.
    """
    target = target.resolve()
    partial = target.with_name(f".{target.name[:40]}.{os.getpid()}.partial")
    partial.mkdir(parents=True)
    try:
        yield partial
        if target.is_dir() and not any(target.iterdir()):  # it may be a terminal's current folder, and must stay
            for entry in list(partial.iterdir()):
                _retrying(entry.rename, target / entry.name)
        else:
            _retrying(partial.rename, target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)

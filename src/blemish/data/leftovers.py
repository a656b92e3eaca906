"""Sorting the files that no reader used into harmless ones and labels that were not understood."""

import posixpath
import re
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

from blemish.core.files import is_image_name
from blemish.data.dataset import Problem
from blemish.data.documents import opening
from blemish.data.inventory import Inventory, split_in_file_name, stem
from blemish.data.problems import unused_label

_LITTER_NAME = re.compile(
    r"(read ?me|licen[sc]e|copying|citation|changelog|notice|authors|requirements|manifest\.in|\w*sums?\b).*"
    r"|thumbs\.db|audit\.json|obj\.data|~\$.*|(trainval|default|all)\.txt"
)
_LITTER_SUFFIXES = (
    *(".md", ".rst", ".pdf", ".doc", ".docx", ".ppt", ".pptx", ".html", ".htm", ".bib", ".url", ".lnk"),
    *(".py", ".pyc", ".ipynb", ".m", ".r", ".sh", ".bat", ".ps1", ".js", ".c", ".cpp", ".toml", ".ini", ".cfg"),
    *(".cache", ".log", ".tmp", ".bak", ".md5", ".sha256", ".xmp", ".aae", ".thm", ".pt", ".pth", ".onnx"),
    *(".mp4", ".mov", ".avi", ".mkv", ".zip", ".rar", ".7z", ".tar", ".gz"),
)
_WORKBOOKS = (".xlsx", ".xlsm", ".ods")
_TABLES = (".csv", ".tsv", ".xls", *_WORKBOOKS)
_OPAQUE = (".xls", ".mat", ".parquet", ".tfrecord", ".record", ".npz", ".h5")
_LABEL_WORD = re.compile(r"label|annot|mask|ground.?truth|标注|标签")
_WORD = re.compile(r"""[^\s,;|"'<>\[\]{}()=:/\\]+""")
_PREDICTIONS = re.compile(r'\A.*\bverdict\b|"verdict"\s*:')
_FEW = 3


def sort_leftovers(files: Inventory, used: Collection[str]) -> tuple[list[str], list[Problem]]:
    """Return the harmless files, and a problem for each other file that is neither an image nor in `used`."""
    litter, problems = [], []
    for name in files.names:
        if name in used or is_image_name(name) or name.lower() == "groups.csv":
            continue
        if (sign := _sign_of_labels(files, name)) is None:
            litter.append(name)
            continue
        if name.lower().endswith((".xls", *_WORKBOOKS)):
            remedy = "Save it as CSV with the columns image and label, and move the workbook out of the folder."
        elif name.lower().endswith((*_TABLES, ".txt")) and not files.has_namesake(name):
            remedy = (
                "If it holds the labels, make it a .csv file whose first row names the columns, separated like the "
                "other rows, with image and label among them."
            )
        else:
            remedy = "If it holds the labels, export them as COCO, VOC or YOLO."
        problems.append(unused_label(name, f"it {sign}, but was not read as labels", remedy))
    return litter, problems


def _sign_of_labels(files: Inventory, name: str) -> str | None:
    """Return, in words for a message, what makes a file look like labels. Return None if nothing does."""
    file_name = posixpath.basename(name).lower()
    if _LITTER_NAME.fullmatch(file_name) or file_name.endswith(_LITTER_SUFFIXES) or "ImageSets/" in name:
        return None
    text = _workbook_text(files.root / name) if file_name.endswith(_WORKBOOKS) else opening(files.root / name)
    if _PREDICTIONS.search(text) or (not text.strip() and not file_name.endswith((".xml", ".json"))):
        return None
    says_labels = bool(_LABEL_WORD.search(name.lower()))
    if file_name.endswith(".npy") and not says_labels:  # Ultralytics caches each image beside it
        return None
    if files.has_namesake(name) or files.has_namesake(stem(name)) or files.with_stem(stem(name).rpartition("_")[0]):
        return "is named after an image"
    if file_name.endswith(_OPAQUE):
        return "is a kind of file that labels are kept in"
    words = set(_WORD.findall(text))
    # A bare number counts only at the start of a row, since any file has numbers.
    starts = {match[0] for line in text.splitlines() if (match := _WORD.search(line))}
    with_suffix = {word for word in words if is_image_name(word) and stem(word) != word}
    bare = {word for word in words if (word in starts or not word.isdigit()) and files.with_stem(word)}
    is_prose = file_name.endswith(".txt") or "." not in file_name
    needed = max(min(_FEW, len(files.images)), len(starts) // 2 if is_prose else 0)
    if len(with_suffix) >= (needed if is_prose else 1) or len(bare) >= needed:
        return "names images"
    if (
        (says_labels or split_in_file_name(name))
        and not is_prose
        and len(text.splitlines()) > len(files.images) >= _FEW
    ):
        return "has a row for each image"
    return "is called labels" if says_labels and file_name.endswith((".npy", ".pkl")) else None


def _workbook_text(path: Path) -> str:
    """Return the start of the text in a spreadsheet, which is a ZIP file of XML."""
    try:
        with zipfile.ZipFile(path) as workbook:
            members = [n for n in workbook.namelist() if n.endswith(("sharedStrings.xml", "sheet1.xml", "content.xml"))]
            text = b"".join(workbook.open(member).read(2**16) for member in members[:3]).decode("utf-8", "ignore")
    except (OSError, zipfile.BadZipFile, zlib.error, RuntimeError):
        return ""
    return re.sub(r"<[^<>]*>", " ", re.sub(r"<(row|table:table-row)\b", r"\n<", text))

"""Writing a data set in another label format."""

import io
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from PIL import Image

from blemish.core.errors import BlemishError
from blemish.core.files import building, check_outside, is_image_name
from blemish.core.tables import csv_text
from blemish.data.classes import ClassChoice, choose_classes
from blemish.data.dataset import Dataset, Sample
from blemish.data.formats import coco, labelme, mask_labels, table, voc, yolo
from blemish.data.groups import grouped
from blemish.data.loading import load_dataset
from blemish.data.split import is_split

_WRITERS: dict[str, Callable[[Dataset], Iterator[tuple[str, str | bytes]]]] = {
    "voc": voc.write,
    "coco": coco.write,
    "yolo": yolo.write,
    "labelme": labelme.write,
    "masks": mask_labels.write,
}
_MISLEADING_STEMS = ("classes", "labels", "annotations", "data", "groups")


def convert(
    data: str | os.PathLike[str],
    to: str,
    out: Path,
    classes: ClassChoice | None = None,
    format: str | None = None,
    task: str | None = None,
) -> Dataset:
    """Read a data set of boxes or outlines, and write it to `out` in the format `to`. Return the written set."""
    if to.lower() not in _WRITERS:
        raise BlemishError(f"Cannot write the format {to!r}. Choose from: {', '.join(_WRITERS)}.")
    check_outside(out, data)
    dataset = grouped(load_dataset(data, format=format, task="segment" if to.lower() == "masks" else task), ())
    if not dataset.has_boxes:
        raise BlemishError(f"{data} has one class for each image, and {to} holds boxes. It can be trained on as it is.")
    return write_dataset(dataset if classes is None else choose_classes(dataset, classes), to, out)


def write_dataset(dataset: Dataset, to: str, out: Path) -> Dataset:
    """Copy the images unchanged into `out/[split/]images/`, and write their labels and groups. Return the new set."""
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise BlemishError(f"{out} is not empty. Choose a new folder for --out.")
    write = {**_WRITERS, "csv": table.write}[to.lower()]
    taken, samples, has_splits = set(_MISLEADING_STEMS), [], is_split(dataset)
    with building(out) as folder:
        for sample in dataset.samples:
            content, split = sample.content(), (sample.split or "train") if has_splits else None
            name = f"{split + '/' if split else ''}images/{_unique_name(sample, content, taken)}"
            _write(folder / name, content)
            samples.append(replace(sample, name=name, path=out / name, split=split))
        written = replace(dataset, root=out, format=to.lower(), samples=tuple(samples))
        for name, label in write(written):
            _write(folder / name, label.encode() if isinstance(label, str) else label)
        if len({sample.group for sample in samples}) < len(samples):
            _write(
                folder / "groups.csv", csv_text([("image", "group"), *((s.name, s.group) for s in samples)]).encode()
            )
    return written


def _unique_name(sample: Sample, content: bytes, taken: set[str]) -> str:
    """Return a file name whose stem is not in `taken`, and add it there. Label files find their image by its stem."""
    path = Path(sample.name.replace("\\", "_"))
    suffix = (
        path.suffix
        if is_image_name(path.name)
        else f".{Image.open(io.BytesIO(content)).format}".lower().replace("mpo", "jpg")
    )
    stem = path.stem if path.stem.casefold() not in taken else "-".join(path.with_suffix("").parts)[-120:]
    while stem.casefold() in taken:
        stem += "-2"
    taken.add(stem.casefold())
    return stem + suffix


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)

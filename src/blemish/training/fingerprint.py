"""Noticing that a data set has changed since a run or a study began."""

from collections.abc import Iterable

import msgspec

from blemish.core.errors import BlemishError
from blemish.data.dataset import Dataset, Sample, content_digest

Fingerprint = dict[str, tuple[str, str]]
"""The digests of each image's content and of its labels, by the digest of its name."""


def fingerprint(dataset: Dataset) -> Fingerprint:
    """Return digests of every image and its labels, which hold no file names."""
    return {_key(sample.name): (sample.digest, _label_digest(sample)) for sample in dataset.samples}


def _key(name: str) -> str:
    return content_digest(name.encode())


def _label_digest(sample: Sample) -> str:
    boxes = sorted((s.label, *(round(float(x), 2) for x in s.corners), bool(s.difficult)) for s in sample.shapes)
    outlines = b"".join(sorted(shape.outline for shape in sample.shapes))
    return content_digest(msgspec.json.encode((sample.label, boxes, sample.split)) + outlines)


def check_unchanged(dataset: Dataset, recorded: Fingerprint, known_names: Iterable[str] = ()) -> None:
    """Refuse data that differs from `recorded`, unless that is empty. `known_names` let a removed file be named."""
    if not recorded or (now := fingerprint(dataset)) == recorded:
        return
    names = {_key(name): name for name in (*known_names, *(sample.name for sample in dataset.samples))}
    kept = [key for key in now if key in recorded]
    changes = {
        "images removed or unreadable": [key for key in recorded if key not in now],
        "images added": [key for key in now if key not in recorded],
        "images with other content": [key for key in kept if now[key][0] != recorded[key][0]],
        "images with another label or split": [key for key in kept if now[key][1] != recorded[key][1]],
    }
    causes = [
        f"{what}: {len(keys)}" + next((f", such as {names[key]}" for key in keys if key in names), "")
        for what, keys in changes.items()
        if keys
    ]
    raise changed_data(dataset, "; ".join(causes))


def changed_data(dataset: Dataset, cause: str) -> BlemishError:
    """Return the error for data that has changed since training began."""
    return BlemishError(
        f"The data in {dataset.root} has changed since training began ({cause}). Restore it, or give a copy of the "
        "data as it was. To train on the new data, choose another --out."
    )

"""Grouping images into independent parts, and finding the parts that either model has seen."""

import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from blemish.calibration.parts import shots_of_parts
from blemish.calibration.selection import seen_groups
from blemish.core.errors import UnreadableImageError
from blemish.core.files import find_images, matched
from blemish.core.images import read_bytes, read_header
from blemish.data.dataset import Dataset, Sample, Split, content_digest
from blemish.data.groups import grouped
from blemish.data.screening import screen
from blemish.inference.model import Model

_RUN_CONFIG = "config.toml"
_USES: tuple[Split, ...] = ("val", "train")


def in_groups(dataset: Dataset, parts: Sequence[Sequence[str]], models: Sequence[Model]) -> Dataset:
    """Leave out unreadable images, and group the rest as `evaluate` would for either model, and by `parts`."""
    screening = screen(dataset)
    sets = [*screening.copies, *parts]
    for card in (model.card for model in models):
        sets += shots_of_parts(screening.dataset, card.rules.part_pattern, (*card.classes, *card.source_classes))
        # A pattern that names a data set's files need not fit a log's, so one that matches nothing is no error.
        by_match: dict[str | None, list[str]] = defaultdict(list)
        for sample in screening.dataset.samples:
            by_match[matched(card.group_pattern, sample.name)].append(sample.name)
        sets += [names for match, names in by_match.items() if match]
    return grouped(screening.dataset, sets)


def known_to_either(models: Sequence[Model]) -> dict[str, Split]:
    """Return the use of each image's digest: `train` if any model trained on it, or else `val`."""
    return {digest: use for use in _USES for m in models for digest, own in m.known_images.items() if own == use}


def seen_by_either(dataset: Dataset, models: Sequence[Model]) -> tuple[dict[str, Split], list[str]]:
    """Return the groups that a model trained on (`train`) or that set its thresholds (`val`), and notes for the user.

    A model file knows its images only by their hashes. Altered copies are found where the original is among these
    images too, or where the model's run still finds its data.
    """
    known = known_to_either(models)
    absent = known.keys() - {sample.digest for sample in dataset.samples}
    originals = list(_originals(absent, models))
    seen = seen_groups(dataset, known)
    if originals:
        together = dataset.with_samples((*dataset.samples, *originals))
        by_name = {sample.name: sample for sample in together.samples}
        copies = [[by_name[name] for name in names] for names in screen(together).copies]
        for samples in copies:
            for use in _USES:
                if any(known.get(sample.digest) == use for sample in samples):
                    seen |= {s.group: use for s in samples if s.group and seen.get(s.group) != "train"}
    notes = [
        f"{m.name} does not record its training images, so none can be left out." for m in models if not m.known_images
    ]
    if missing := len(absent) - len(originals):
        notes.append(
            f"{missing} images that trained or calibrated these models are not at hand. Identical files are left out, "
            "but altered copies of them and other shots of their parts cannot be recognised."
        )
    return seen, notes


def _originals(digests: set[str], models: Sequence[Model]) -> Iterator[Sample]:
    """Yield the images with these digests that are still in the folders that the models' runs trained on."""
    wanted = set(digests)
    for path in find_images(dict.fromkeys(filter(None, map(_training_folder, models)))):
        if not wanted:
            return
        with suppress(UnreadableImageError):
            if (digest := content_digest(content := read_bytes(path))) in wanted:
                wanted.remove(digest)
                yield Sample(f"/{digest}/{Path(path).name}", Path(path), read_header(content).size, digest)


def _training_folder(model: Model) -> Path | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        folder = Path(tomllib.loads(model.path.with_name(_RUN_CONFIG).read_text("utf-8"))["data"])
        return folder if folder.is_absolute() and folder.is_dir() else None
    return None

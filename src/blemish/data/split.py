"""Training, validation and test splits that keep groups whole and stay put when images are added."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import accumulate

from blemish.data.dataset import Dataset, Sample, Split

_HELD_OUT_SHARE = 0.15
_TOLERANCE = 0.06
_MOST_VALIDATION_IMAGES = 1000


def is_split(dataset: Dataset) -> bool:
    """Return whether a data set has validation or test images. A lone `train` folder is no split."""
    return any(sample.split in ("val", "test") for sample in dataset.samples)


def by_group(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    """Return the samples of each group, by the group's name."""
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.group].append(sample)
    return groups


def split_dataset(dataset: Dataset, seed: int, earlier: Mapping[str, Split] | None = None) -> Dataset:
    """Give every sample a split: 70/15/15 within each class, unless the data set has splits of its own.

    Its own splits are kept, with validation taken from training if it lacks that. `earlier` gives, by digest, the
    splits of a model that training starts from. Its images keep them.
    """
    has_own_split = is_split(dataset)
    samples = [replace(s, split=(has_own_split and s.split) or "train") for s in dataset.samples]
    if any(sample.split == "val" for sample in samples):
        return dataset.with_samples(samples)
    tested = {sample.group for sample in samples if sample.split == "test"}
    groups = by_group(sample for sample in samples if sample.group not in tested)
    chosen: dict[str, Split] = {}
    for names in _strata(groups):
        chosen |= _assign_splits({name: len(groups[name]) for name in names}, seed, with_test=not has_own_split)
    for name, members in groups.items():
        before = {split for sample in members if (split := (earlier or {}).get(sample.digest))}
        if "train" in before:
            chosen[name] = "train"
        elif before:
            chosen[name] = "val" if "val" in before or has_own_split else "test"
    return dataset.with_samples(replace(s, split=chosen.get(s.group, s.split)) for s in samples)


def _strata(groups: Mapping[str, list[Sample]]) -> list[list[str]]:
    """Sort the groups' names into strata, by the rarest class in each group."""
    labels = {name: {label for sample in members for label in sample.labels} for name, members in groups.items()}
    frequency = Counter(label for present in labels.values() for label in present)
    strata: dict[str, list[str]] = defaultdict(list)
    for name, present in labels.items():
        strata[min(present, key=lambda label: (frequency[label], label), default="")].append(name)
    return list(strata.values())


def lot(name: str, seed: int) -> float:
    """Return a pseudo-random number in 0..1 that depends on nothing but the name and the seed."""
    digest = hashlib.sha256(f"{seed}:{name}".encode()).digest()
    return int.from_bytes(digest[:8]) / 2**64


def _assign_splits(sizes: Mapping[str, int], seed: int, with_test: bool) -> dict[str, Split]:
    """Give a split to each group of one stratum: those with low lots go to test, and high ones to validation.

    A lot ignores the other images, so adding some moves none, except where the cut has to shift
    to keep a small class's share within the tolerance.
    """
    lots = {name: lot(name, seed) for name in sizes}
    order = sorted(sizes, key=lots.__getitem__)
    splits: dict[str, Split] = dict.fromkeys(order, "train")
    if len(order) < 3:
        return splits
    total = sum(sizes.values())
    # A group too large for a held-out share stays in training, if there are others to hold out.
    fitting = [name for name in order if sizes[name] <= (_HELD_OUT_SHARE + _TOLERANCE) * total]
    order = fitting if len(fitting) >= 3 else order

    def hold_out(names: list[str], by_lot: int, split: Split) -> None:
        shares = [size / total for size in accumulate(sizes[name] for name in names[: (len(names) - 1) // 2])]
        misses = [max(0.0, abs(share - _HELD_OUT_SHARE) - _TOLERANCE - 1e-9) for share in shares]
        count = min(range(1, len(shares) + 1), key=lambda count: (misses[count - 1], abs(count - by_lot)))
        splits.update(dict.fromkeys(names[:count], split))

    hold_out(order[::-1], sum(value > 1 - _HELD_OUT_SHARE for value in lots.values()), "val")
    if with_test:
        hold_out(order, sum(value < _HELD_OUT_SHARE for value in lots.values()), "test")
    return splits


def without_leaks(dataset: Dataset) -> tuple[Dataset, list[Sample]]:
    """Drop the training images that share a group with a held-out image. Return the rest, and those dropped."""
    held_out = {sample.group for sample in dataset.samples if sample.split != "train"}

    def leaks(sample: Sample) -> bool:
        return sample.split == "train" and sample.group in held_out

    return dataset.with_samples(s for s in dataset.samples if not leaks(s)), list(filter(leaks, dataset.samples))


def split_as_paper(dataset: Dataset, seed: int, test_one_in: int, val_one_in: int) -> Dataset:
    """Hold out a fixed share of each class for test, and one of the rest for validation. Groups stay whole."""
    groups = by_group(dataset.samples)
    chosen: dict[str, Split] = {}
    for names in _strata(groups):
        total = sum(len(groups[name]) for name in names)
        test = total // test_one_in
        room: dict[Split, int] = {
            "test": test,
            "val": (total - test) // val_one_in,
            "train": total,
        }
        for name in sorted(names, key=lambda name: lot(name, seed)):
            chosen[name] = next(split for split, left in room.items() if len(groups[name]) <= 2 * left)
            room[chosen[name]] -= len(groups[name])
    return dataset.with_samples(replace(sample, split=chosen[sample.group]) for sample in dataset.samples)


def some(dataset: Dataset, count: int) -> Dataset:
    """Return a random subset of at most `count` samples, which is the same on every call."""
    return dataset.with_samples(sorted(dataset.samples, key=lambda sample: lot(sample.name, -1))[: max(0, count)])


def for_validation(dataset: Dataset) -> Dataset:
    """Return the validation split, cut down to a size that is quick to score repeatedly."""
    return some(dataset.subset("val"), _MOST_VALIDATION_IMAGES)

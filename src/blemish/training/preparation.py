"""From a folder to the split images that a run trains on, with the checks that every run needs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from blemish.calibration.parts import shots_of_parts
from blemish.core.arrays import Size
from blemish.core.errors import BlemishError
from blemish.data.classes import ANOMALY, choose_classes, for_good_only, is_good_only
from blemish.data.dataset import FEW_EXAMPLES, Dataset, Split
from blemish.data.groups import grouped
from blemish.data.loading import load_dataset, problem_notes
from blemish.data.screening import screen
from blemish.data.split import is_split, split_as_paper, split_dataset, without_leaks
from blemish.training.checkpoint import Progress
from blemish.training.config import Config
from blemish.training.fingerprint import Fingerprint, changed_data, check_unchanged, fingerprint
from blemish.training.offline_augment import is_copy, with_copies
from blemish.training.run import Run
from blemish.training.weights import load_weights, read_tensors


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset
    notes: list[str]
    decoding_seconds: float = 0.0
    """For one image."""
    files: Fingerprint = field(default_factory=dict)
    """Of the data as it was read, before any image was left out."""
    left_out: list[str] = field(default_factory=list)
    """The data's classes of defects that `classes` left out."""


def read_data(recipe: Config) -> Dataset:
    return in_chosen_classes(load_data(recipe), recipe)


def load_data(recipe: Config) -> Dataset:
    return load_dataset(recipe.data or "", recipe.bit_depth, recipe.good)


def in_chosen_classes(dataset: Dataset, recipe: Config) -> Dataset:
    if recipe.classes is not None:
        dataset = choose_classes(dataset, recipe.classes)
    dataset = for_good_only(dataset, recipe.good)
    if dataset.task == "classify" and len(dataset.classes) < 2:
        raise BlemishError(
            f"There is only one class ({dataset.classes[0]}), and a classifier needs two or more. "
            "Put each class in its own folder, or add label files with boxes. If all the parts are good, say so "
            f"with --good {dataset.classes[0]}."
        )
    if not dataset.classes:
        raise BlemishError(f"The label files in {dataset.root} hold no boxes. Label at least one defect.")
    return dataset


def screened(dataset: Dataset, recipe: Config) -> Prepared:
    """Without unreadable images, and with copies of one picture in one group."""
    files, screening, pattern = fingerprint(dataset), screen(dataset), recipe.rules.part_pattern or None
    shots = shots_of_parts(dataset, pattern, recipe.classes or ())
    if pattern and not shots:
        raise BlemishError(
            f"The part pattern {pattern!r} matches no file name, such as {dataset.samples[0].name}. "
            'Give another, or remove it with --part-pattern "".'
        )
    dataset = grouped(screening.dataset, [*screening.copies, *shots], recipe.group_pattern)
    notes = problem_notes(dataset)
    if not dataset.samples:
        raise BlemishError(f"No image in {dataset.root} can be read. `blemish audit` says why.")
    labels_by_content = Counter(digest for digest, _ in {(s.digest, frozenset(s.labels)) for s in dataset.samples})
    if conflicts := sum(count > 1 for count in labels_by_content.values()):
        notes.append(f"{conflicts} images are there more than once with different labels; `blemish audit` lists them.")
    return Prepared(dataset, notes, screening.seconds_per_image, files)


def split_for_training(prepared: Prepared, recipe: Config, size: Size, earlier: Mapping[str, Split]) -> Prepared:
    dataset, notes = prepared.dataset, list(prepared.notes)
    seed = recipe.seed if recipe.split_seed is None else recipe.split_seed
    copies_come_first = recipe.copies is not None and recipe.copies.made == "before-split"
    if copies_come_first:
        dataset = _multiplied(dataset, recipe, size)
        dataset = dataset.with_samples(replace(sample, group=sample.name, split=None) for sample in dataset.samples)
        notes.append(
            "Images were augmented before the split, to reproduce the paper. Copies of test images were trained on, "
            "so these figures overstate the model."
        )
    if recipe.split == "paper" and not is_split(dataset):
        dataset = split_as_paper(dataset, seed)
    else:
        dataset = split_dataset(dataset, seed, earlier)
    dataset, leaked = without_leaks(dataset)
    if leaked:
        notes.append(
            f"{len(leaked)} training images are copies or other shots of held-out ones and are left out, "
            f"such as {leaked[0].name}."
        )
    if seen := sum(s.split != "train" and earlier.get(s.digest) == "train" for s in dataset.samples):
        notes.append(f"The starting model trained on {seen} of the held-out images, so these figures flatter it.")
    notes += _check_split(dataset, recipe.good)
    if not copies_come_first:
        multiplied = _multiplied(dataset, recipe, size).samples
        dataset = dataset.with_samples(
            sample for sample in multiplied if sample.split == "train" or not is_copy(sample)
        )
    return replace(prepared, dataset=dataset, notes=notes)


def recorded_data(run: Run, recipe: Config, size: Size) -> Dataset:
    """Read a run's data again, for resuming or exporting it. Data that has changed is refused."""
    dataset = read_data(recipe)
    metadata = load_weights(run).metadata if run.weights_file.is_file() else None
    record = metadata or (read_tensors(run.checkpoint_file, Progress)[1] if run.checkpoint_file.is_file() else None)
    check_unchanged(dataset, record.files if record else {}, run.image_names)
    dataset = run.with_recorded_split(_multiplied(dataset, recipe, size))
    if (
        metadata and not metadata.files
    ):  # version 0.1 recorded only the classes and the content of the images that it used
        if other := [sample.name for sample in dataset.samples if sample.digest not in metadata.images]:
            raise changed_data(dataset, f"images with other content: {len(other)}, such as {other[0]}")
        if set(dataset.classes) != set(metadata.card.classes):
            raise changed_data(dataset, f"its classes were {', '.join(metadata.card.classes)}")
    return dataset


def _multiplied(dataset: Dataset, recipe: Config, size: Size) -> Dataset:
    return (
        dataset
        if recipe.copies is None
        else with_copies(dataset, recipe.copies, recipe.augmentation, size, recipe.seed)
    )


def _check_split(dataset: Dataset, good: str | None) -> list[str]:
    trained, validated = dataset.subset("train").counts(), dataset.subset("val").counts()
    if good_only := is_good_only(dataset.subset("train"), good) and dataset.classes[1:] == (ANOMALY,):
        del trained[ANOMALY], validated[ANOMALY]
    if sum(map(bool, trained.values())) < (2 if dataset.task == "classify" and not good_only else 1) or not any(
        validated.values()
    ):
        groups = len({sample.group for sample in dataset.samples if sample.labels})
        raise BlemishError(
            f"{dataset.root} has too few labelled images to train on some and validate on others: {groups} independent "
            "ones, counting copies of one picture once. Add more; a class needs three to appear in every split."
        )
    notes = [
        "There are only good parts to train on, so the model learns from generated defects, and passes or asks for "
        "review. Its escape rate is known only as far as real defects are tested."
    ] * good_only
    if few := [f"{name} ({count})" for name, count in trained.items() if count < FEW_EXAMPLES]:
        notes.append(f"Classes with under {FEW_EXAMPLES} training examples will be learned poorly: {', '.join(few)}.")
    if absent := [name for name, count in validated.items() if not count]:
        notes.append(f"Figures mean little for classes that are missing from validation: {', '.join(absent)}.")
    if not dataset.subset("test").samples:
        notes.append("There is no test split. Figures on the validation images, which set the thresholds, run high.")
    return notes

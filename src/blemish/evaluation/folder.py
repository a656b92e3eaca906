"""Evaluating a model on a user's folder: which images, under which class names."""

import os
from dataclasses import replace
from typing import NamedTuple

from blemish.core.errors import BlemishError
from blemish.data.classes import ANOMALY, ClassChoice, choose_classes, named, renamed
from blemish.data.dataset import SPLITS, Dataset, Split
from blemish.data.groups import grouped
from blemish.data.inventory import split_named, split_of
from blemish.data.loading import UNREADABLE_IMAGE, load_dataset, problem_notes
from blemish.data.screening import screen
from blemish.data.split import is_split
from blemish.evaluation.outcome import Evaluation
from blemish.evaluation.scoring import score
from blemish.runtime.model import Model
from blemish.runtime.model_file import Card

_NEEDS = {"classify": "one class for each image", "detect": "boxes"}
_SAME_FOLDER_SHARE = 0.5


class Chosen(NamedTuple):
    dataset: Dataset
    split: str
    notes: list[str]
    trained_groups: set[str]


def labelled_images(
    model: Model,
    data: str | os.PathLike[str],
    split: str | None,
    classes: ClassChoice | None,
    preferred: Split = "test",
) -> Chosen:
    """The readable images of one split, grouped, under the model's class names."""
    dataset = load_dataset(data, model.bit_depth)
    model.bit_depth = dataset.bit_depth
    screening = screen(dataset)
    dataset = grouped(screening.dataset, screening.copies, model.card.group_pattern)
    trained = {sample.group for sample in dataset.samples if model.known_images.get(sample.digest) == "train"}
    dataset, notes = in_model_classes(dataset, model.card, classes)
    return Chosen(*_chosen_split(dataset, model, split, preferred, notes), notes, trained)


def evaluate_folder(
    model: Model, data: str | os.PathLike[str], split: str | None = None, classes: ClassChoice | None = None
) -> Evaluation:
    dataset, name, notes, trained = labelled_images(model, data, split, classes)
    evaluation = score(model, dataset, name)
    evaluation.trained_on = sum(sample.group in trained for sample in dataset.samples)
    if evaluation.trained_on:
        exact = sum(model.known_images.get(sample.digest) == "train" for sample in dataset.samples)
        notes.append(
            f"The model trained on {evaluation.trained_on} of these {evaluation.images} images ({exact} exactly, the "
            "rest through a copy or another shot of the same part), so these figures flatter it."
        )
    if tuned := sum(model.known_images.get(sample.digest) == "val" for sample in dataset.samples):
        notes.append(f"The thresholds were set on {tuned} of these images, so their verdicts flatter the model.")
    evaluation.unreadable = [
        problem
        for problem in dataset.problems
        if problem.kind == UNREADABLE_IMAGE and (name == "all" or split_of(problem.file) in (name, None))
    ]
    if evaluation.unreadable:
        notes.append(
            f"{len(evaluation.unreadable)} images could not be read and are not scored: {evaluation.unreadable[0]}"
        )
    evaluation.notes[:0] = [*notes, *problem_notes(dataset, without=UNREADABLE_IMAGE)]
    return evaluation


def check_task(dataset: Dataset, card: Card) -> None:
    if dataset.task != card.task:
        raise BlemishError(
            f"The model needs data with {_NEEDS[card.task]}, and {dataset.root} has {_NEEDS[dataset.task]}."
        )


def name_in_model(name: str, card: Card) -> str | None:
    """What a class of the data became in training, or the model's class that it spells."""
    source = named(name, card.source_classes)
    return card.source_classes[source] if source else named(name, card.classes)


def in_model_classes(dataset: Dataset, card: Card, choice: ClassChoice | None) -> tuple[Dataset, list[str]]:
    """For scoring: labels of classes that the model lacks are dropped."""
    check_task(dataset, card)
    if choice is not None:
        dataset = choose_classes(dataset, choice)
    names = {}
    for name in dataset.classes:
        if target := (name_in_model(name, card) if choice is None else named(name, card.classes)):
            names[name] = target
        elif card.good_only:
            names[name] = ANOMALY
    unknown = {name: count for name, count in dataset.counts().items() if name not in names}
    if unknown and (choice is not None or not names):
        raise BlemishError(
            f"The model has no class {next(iter(unknown))!r}. Its classes are {', '.join(card.classes)}; "
            "map the data's to them with --classes OLD=NEW."
        )
    listed = ", ".join(f"{name} ({count})" for name, count in unknown.items())
    notes = [f"Classes that the model does not have are not scored: {listed}."] if unknown else []
    dataset = renamed(dataset, names)
    return (dataset if choice is not None else replace(dataset, classes=card.classes)), notes


def _chosen_split(
    dataset: Dataset, model: Model, wanted: str | None, preferred: Split, notes: list[str]
) -> tuple[Dataset, str]:
    known = model.known_images
    trained = {digest for digest, split in known.items() if split == "train"}
    present = {sample.digest for sample in dataset.samples}
    holds_training_images = len(trained & present) >= _SAME_FOLDER_SHARE * min(len(trained), len(present))
    if not is_split(dataset) and holds_training_images and any(known.get(d, "train") != "train" for d in present):
        added = sum(sample.digest not in known for sample in dataset.samples)
        notes.append("The run split this folder itself, and its split is used.")
        notes.extend([f"{added} images that the run did not see are in no split."] * bool(added))
        dataset = dataset.with_samples(replace(s, split=known.get(s.digest)) for s in dataset.samples)
    elif is_split(dataset) and not dataset.part("val").samples:  # training took its validation images from `train`
        dataset = dataset.with_samples(
            replace(s, split="val") if s.split != "test" and known.get(s.digest) == "val" else s
            for s in dataset.samples
        )
    available = [split for split in SPLITS if dataset.part(split).samples]
    if not dataset.samples:
        raise BlemishError(f"No image in {dataset.root} can be scored. `blemish audit` says why.")
    if wanted == "all" or (wanted is None and not is_split(dataset)):
        return dataset, "all"
    split = split_named(wanted) if wanted else preferred if preferred in available else available[-1]
    if split not in available or split is None:
        raise BlemishError(f"{dataset.root} has no split {wanted!r}. Choose from: {', '.join([*available, 'all'])}.")
    return dataset.part(split), split

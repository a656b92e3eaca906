"""Choosing a folder's labelled images for a model: one split, in groups, under the model's class names."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from blemish.calibration.parts import shots_of_parts, under_rules
from blemish.core.card import Card
from blemish.core.errors import BlemishError
from blemish.core.logs import get_logger
from blemish.data.classes import ClassChoice, choose_classes, named, parse_classes, sounds_good
from blemish.data.dataset import LEARNS_FROM_BOXES, SPLITS, Dataset, Problem, Sample, Split
from blemish.data.groups import grouped
from blemish.data.inventory import split_named, split_of
from blemish.data.loading import UNREADABLE_IMAGE, load_dataset
from blemish.data.screening import screen
from blemish.data.split import is_split
from blemish.inference.model import Model
from blemish.tasks import task_for

logger = get_logger(__name__)

_SAME_FOLDER_SHARE = 0.5


@dataclass(frozen=True)
class Selection:
    """The images to score, and what is known about them."""

    dataset: Dataset
    """Readable images under the model's class names. A defect of any other class sets `has_dropped_shapes`."""
    split: str
    seen: Mapping[str, Split]
    """The groups that the model trained on (`train`), or that set its thresholds (`val`)."""
    data_classes: tuple[str, ...] = ()
    """The data's own class names, which its folders may bear."""
    unreadable: Sequence[Problem] = ()
    left_out: Sequence[str] = ()
    """Classes of defects whose images may be missing from `dataset`."""
    has_leak: bool = False
    """Whether the weights have learned from these images in a way that `seen` cannot show."""


def seen_groups(dataset: Dataset, known: Mapping[str, Split]) -> dict[str, Split]:
    """Find the groups of which a model has seen any image. `known` gives the split of each digest."""
    uses: tuple[Split, ...] = ("val", "train")
    return {sample.group: use for use in uses for sample in dataset.samples if known.get(sample.digest) == use}


def labelled_images(
    model: Model,
    data: str | os.PathLike[str],
    split: str | None,
    classes: ClassChoice | None,
    preferred: Split = "test",
    format: str | None = None,
) -> tuple[Selection, list[str]]:
    """Read one split of a folder, grouped and under the model's class names. Also return notes for the user."""
    card, dataset = model.card, load_dataset(data, model.bit_depth, format=format, task=model.card.task)
    logger.info(dataset.summary())
    model.bit_depth, data_classes = dataset.bit_depth, dataset.classes
    screening = screen(dataset)
    shots = shots_of_parts(screening.dataset, card.rules.part_pattern, (*card.classes, *card.source_classes))
    dataset = grouped(screening.dataset, [*screening.copies, *shots], card.group_pattern)
    seen = seen_groups(dataset, model.known_images)
    dataset, notes = in_model_classes(dataset, card, classes)
    dataset, name = _chosen_split(dataset, model, split, preferred, notes)
    unreadable = [
        problem
        for problem in dataset.problems
        if problem.kind == UNREADABLE_IMAGE and (name == "all" or split_of(problem.file) in (name, None))
    ]
    return Selection(dataset, name, seen, data_classes, unreadable), notes


def name_in_model(name: str, card: Card) -> str | None:
    """Return the model's name for a class of the data, allowing for renaming in training, or None if it has none."""
    source = named(name, card.source_classes)
    return card.source_classes[source] if source else named(name, card.classes)


def in_model_classes(dataset: Dataset, card: Card, choice: ClassChoice | None) -> tuple[Dataset, list[str]]:
    """Put labels under the model's class names, and keep every image. Also return notes for the user.

    A defect of a class that the model lacks, or that a `choice` does not list, loses its label and sets
    `has_dropped_shapes`. So it makes its part defective, and counts in no class's figures.
    """
    if dataset.has_boxes != LEARNS_FROM_BOXES[card.task]:
        raise BlemishError(f"The model is for {task_for(card).title}, and the labels in {dataset.root} are not.")
    chosen = parse_classes(choice) if choice is not None else {}
    if chosen:
        choose_classes(dataset, chosen)  # raises if the data lacks one
    names = {name: _target(name, chosen, card) for name in dataset.classes}
    unknown = {name: count for name, count in dataset.counts().items() if names[name] is None}

    harmless = ("", card.good_class)
    listed = {name: own for name, own in names.items() if named(name, chosen)}
    selects = any(own not in harmless for own in listed.values())  # calling a class good leaves out no other
    unlisted = {name for name, own in names.items() if selects and name not in listed and own not in harmless}
    unscored = {name for name, own in names.items() if own is None or name in unlisted}

    def relabelled(sample: Sample) -> Sample:
        boxes = [(box.label, box._replace(label=names[box.label] or box.label)) for box in sample.shapes]
        others = replace(sample, shapes=tuple(box for name, box in boxes if name in unscored))
        return replace(
            sample.relabelled(None if sample.label in unscored else names.get(sample.label or "") or None),
            shapes=tuple(box for name, box in boxes if names[name] and name not in unscored),
            has_dropped_shapes=sample.label in unscored or bool(others.shapes and under_rules(card, others).shapes),
        )

    scored = dict.fromkeys(filter(None, listed.values())) if selects else card.classes
    counts = ", ".join(f"{name} ({count})" for name, count in unknown.items())
    note = (
        f"Classes that the model does not have count as defects in the escape rate, and in no other figure: {counts}. "
        f"If one is no defect, evaluate with --classes NAME={card.good_class or 'good'}."
    )
    return replace(dataset, classes=tuple(scored), samples=tuple(map(relabelled, dataset.samples))), [note] * bool(
        unknown
    )


def _target(name: str, chosen: Mapping[str, str], card: Card) -> str | None:
    """Return the model's class for a class of the data: None for an unknown defect, and "" for a harmless label."""
    listed = named(name, chosen)
    wanted = chosen[listed] if listed else name
    if own := (named(wanted, card.classes) if listed else None) or name_in_model(wanted, card):
        return own
    if sounds_good(wanted):
        return card.good_class or ""
    if catch_all := task_for(card).catch_all_class:
        return catch_all
    if wanted != name:
        raise BlemishError(
            f"The model has no class {wanted!r}. Its classes are {', '.join(card.classes)}; "
            "map the data's to them with --classes OLD=NEW."
        )
    return None


def _chosen_split(
    dataset: Dataset, model: Model, wanted: str | None, preferred: Split, notes: list[str]
) -> tuple[Dataset, str]:
    """Return the images to score and the name of their split, and add any notes for the user to `notes`.

    An unsplit folder that the model trained on gets the run's own split back.
    """
    known = model.known_images
    trained = {digest for digest, split in known.items() if split == "train"}
    present = {sample.digest for sample in dataset.samples}
    holds_training_images = len(trained & present) >= _SAME_FOLDER_SHARE * min(len(trained), len(present))
    if not is_split(dataset) and holds_training_images and any(known.get(d, "train") != "train" for d in present):
        # The run never split the classes that it left out, so all their images are new to the model.
        held_out: Split = "val" if split_named(wanted or preferred) == "val" else "test"
        splits = [known.get(s.digest, held_out if s.has_dropped_shapes else None) for s in dataset.samples]
        notes.append("The run split this folder itself, and its split is used.")
        notes.extend([f"{splits.count(None)} images that the run did not see are in no split."] * (None in splits))
        dataset = dataset.with_samples(replace(s, split=to) for s, to in zip(dataset.samples, splits, strict=True))
    elif is_split(dataset) and not dataset.subset("val").samples:  # training took its validation images from `train`
        dataset = dataset.with_samples(
            replace(s, split="val") if s.split != "test" and known.get(s.digest) == "val" else s
            for s in dataset.samples
        )
    available = [split for split in SPLITS if dataset.subset(split).samples]
    if not dataset.samples:
        raise BlemishError(f"No image in {dataset.root} can be scored. `blemish audit` says why.")
    if wanted == "all" or (wanted is None and not is_split(dataset)):
        return dataset, "all"
    split = split_named(wanted) if wanted else preferred if preferred in available else available[-1]
    if split not in available or split is None:
        raise BlemishError(f"{dataset.root} has no split {wanted!r}. Choose from: {', '.join([*available, 'all'])}.")
    return dataset.subset(split), split

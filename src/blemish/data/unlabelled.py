"""Deciding whether an image without a label is a good one, or must be left out."""

from functools import cache

from blemish.data.classes import sounds_defective, sounds_good
from blemish.data.dataset import (
    BROKEN_LABEL,
    LEFT_OUT,
    Problem,
    Split,
    class_key,
)
from blemish.data.formats.annotation import Annotation
from blemish.data.inventory import Inventory, split_of, stem
from blemish.data.labels import Labels
from blemish.data.problems import unused_label


def select_annotations(
    files: Inventory, labels: Labels, has_boxes: bool, listed: dict[str, Split], problems: list[Problem]
) -> dict[str, Annotation]:
    """Return the annotation of each image to use, in order, and add the other images to `problems`.

    Among boxes, an image with no label file is a good one, unless nothing in its split is labelled or something else
    says that it shows a defect.
    """

    def split(name: str) -> Split | None:
        return split_of(name) or listed.get(name)

    labelled = {name: a for name, a in labels.by_image.items() if has_boxes or a.label is not None}
    # Masks and Label Studio have their own ways to say that an image is good.
    may_be_good = has_boxes and {"masks", "label-studio"}.isdisjoint(labels.formats)
    splits_with_labels = {split(name) for name in labelled}
    box_classes = {class_key(shape.label) for annotation in labelled.values() for shape in annotation.shapes}
    with_masks = set(labels.masks.values())

    @cache
    def names_a_defect(word: str) -> bool:
        return not sounds_good(word) and (class_key(word) in box_classes or sounds_defective(word))

    # A folder that holds every image says nothing about any one of them.
    common = set.intersection(*(set(name.split("/")[:-1]) for name in files.images or [""]))
    broken = {stem(problem.file) for problem in problems if problem.kind == BROKEN_LABEL}
    named = {problem.file for problem in problems if problem.kind in LEFT_OUT}
    for name in files.images:
        if name in named or (name not in labelled and stem(name) in broken):
            continue
        annotation = labelled.get(name)
        words = set(name.split("/")[:-1]) - common if annotation is None else {annotation.label or ""}
        defect = next(filter(names_a_defect, sorted(words)), None)
        if has_boxes and defect and not (annotation and annotation.shapes):
            labelled.pop(name, None)
            message = f"it is marked as {defect}, but has no box, so it is left out"
            problems.append(Problem("label-disagrees", name, message, "Draw its boxes, or mark it as good."))
        elif annotation is not None:
            continue
        elif may_be_good and split(name) in splits_with_labels and name not in with_masks:
            labelled[name] = Annotation(name)
            message = "it has no label file, so it counts as a good image"
            problems.append(Problem("no-label-file", name, message, "Label it if it shows a defect."))
        else:
            problems.append(Problem("unlabelled", name, "it has no label and is left out", "Label it to use it."))
    order = {name: position for position, name in enumerate(files.names)}
    return dict(sorted(labelled.items(), key=lambda entry: order[entry[0]]))


def escalate_stray_labels(problems: list[Problem]) -> list[Problem]:
    """Make labels whose image is missing a reason for refusal, if they may belong to an image that counts as good."""
    bare = next((problem.file for problem in problems if problem.kind == "no-label-file"), None)
    remedy = "Rename the image or its label, so that they match. An image without its label counts as a good part."
    return [
        unused_label(p.file, f"{p.message}, while {bare} has no label", remedy)
        if bare and p.kind == "missing-image"
        else p
        for p in problems
    ]

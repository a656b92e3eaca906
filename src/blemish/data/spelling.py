"""Class names that are spelled in several ways, or garbled by a wrong text encoding."""

import re
from collections import Counter
from dataclasses import replace

from blemish.core.files import natural_key
from blemish.data.classes import renamed
from blemish.data.dataset import (
    BROKEN_LABEL,
    Dataset,
    Problem,
    class_key,
)
from blemish.data.labels import Labels

# What a name turns into when its file was saved in another code page than it was read in.
_GARBLED = re.compile(
    r"[\x80-\xff\u0152-\u0192\u02c6\u02dc\u2018-\u203a]{3}|[\x80-\x9fƒ†‡ˆ‰\ufffd]|[a-z][\u4e00-\u9fff][a-z]"
)


def unify_spellings(dataset: Dataset) -> Dataset:
    """Give each class its commonest spelling, and set the data set's `classes`."""
    spellings: dict[str, list[str]] = {}
    for spelling, _ in Counter(label for sample in dataset.samples for label in sample.labels).most_common():
        spellings.setdefault(class_key(spelling), []).append(spelling)
    names = {spelling: same[0].strip() for same in spellings.values() for spelling in same}
    problems = [
        Problem("class-spelling", "", f"{', '.join(map(repr, same))} are read as one class", "Use one spelling.")
        for same in spellings.values()
        if len(same) > 1
    ]
    classes = tuple(sorted(set(names.values()), key=natural_key))
    return replace(renamed(dataset, names), classes=classes, problems=(*dataset.problems, *problems))


def garbled_names(labels: Labels) -> list[Problem]:
    """Return a problem for each class name that looks as if it was decoded with the wrong encoding."""
    sources = {
        name: labels.source[image]
        for image, annotation in labels.by_image.items()
        if image in labels.source and not annotation.is_mask
        for name in (annotation.label or "", *(shape.label for shape in annotation.shapes))
    }
    remedy = "Save the file that names the classes as UTF-8."
    return [
        Problem(BROKEN_LABEL, source, f"the class {name!r} seems to be in an encoding that was not recognised", remedy)
        for name, source in sources.items()
        if _GARBLED.search(name)
    ]

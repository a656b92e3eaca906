"""Joining images that are not independent: those the user groups, and copies of each other."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from blemish.core.errors import BlemishError
from blemish.core.files import matched, spelled
from blemish.data.dataset import Dataset, Problem, class_key
from blemish.data.documents import BrokenFileError, read_table
from blemish.data.formats.table import IMAGE_HEADINGS
from blemish.data.inventory import Inventory
from blemish.data.problems import broken_label, refuse_broken_labels
from blemish.data.union_find import UnionFind

_COLUMNS = {"image": IMAGE_HEADINGS, "group": ("group", "groupid", "part", "partid")}


def grouped(dataset: Dataset, copies: Iterable[Sequence[str]], pattern: str | None = None) -> Dataset:
    """Set every sample's group as `with_groups` does, and refuse a `groups.csv` that was not understood."""
    return refuse_broken_labels(with_groups(dataset, copies, pattern))


def with_groups(dataset: Dataset, copies: Iterable[Sequence[str]], pattern: str | None) -> Dataset:
    """Set every sample's group, from `groups.csv`, the sets of `copies` and a regular expression.

    Files whose paths give the same match for `pattern` share a group. A broken `groups.csv` is listed as a problem.
    """
    from_file, problems = _listed_groups(dataset)
    members: dict[str, list[str]] = defaultdict(list)
    title = {}
    for sample in dataset.samples:
        for group in filter(None, (matched(pattern, sample.name), *from_file.get(sample.name, ()))):
            members[group].append(sample.name)
            title[sample.name] = group
    if pattern is not None and dataset.samples and not any(matched(pattern, sample.name) for sample in dataset.samples):
        raise BlemishError(f"The group pattern {pattern!r} matches no file name, such as {dataset.samples[0].name}.")
    sets = UnionFind(sample.name for sample in dataset.samples)
    for names in (*members.values(), *copies):
        sets.merge_all(name for name in names if name in sets)
    # A group is named after its first member, so that it keeps its name, and its split, as others join it.
    group_names: dict[str, str] = {}
    for sample in dataset.samples:
        group_names.setdefault(sets[sample.name], title.get(sample.name, sample.name))
    return dataset.with_samples((replace(s, group=group_names[sets[s.name]]) for s in dataset.samples), problems)


def _listed_groups(dataset: Dataset) -> tuple[dict[str, list[str]], list[Problem]]:
    """Read `groups.csv`, if there is one. Return each image's groups, and the file's problems."""
    path = next((path for path in dataset.root.iterdir() if path.name.lower() == "groups.csv"), None)
    if path is None:
        return {}, []
    files = Inventory(dataset.root)
    groups: dict[str, list[str]] = defaultdict(list)
    spellings: dict[str, str] = {}
    problems = []
    try:
        rows = read_table(path, _COLUMNS, required=("image", "group"))
        if rows is None:
            raise BrokenFileError("it has no header with the columns image and group")
        for row in _filled(rows):
            if image := files.image_at(row["image"], path.name):
                groups[spelled(image)].append(spellings.setdefault(class_key(row["group"]), row["group"]))
            else:
                message = f"its image {row['image']!r} is not in the data set"
                problems.append(Problem("missing-image", path.name, message, "Correct the name or remove the row."))
        if problems and not groups:
            raise BrokenFileError("none of the images that it names is in the data set")
    except BrokenFileError as error:
        return {}, [broken_label(path.name, error)]
    return groups, problems


def _filled(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    """Return the rows that put an image in a group. Refuse an unfinished file, or groups would be split unnoticed."""
    filled = [row for row in rows if row["image"] and row["group"]]
    if not filled:
        raise BrokenFileError("it has a header, but no row with both an image and a group")
    if nameless := [row["group"] for row in rows if row["group"] and not row["image"]]:
        raise BrokenFileError(f"a row of the group {nameless[0]!r} names no image")
    blank = [row["image"] for row in rows if row["image"] and not row["group"]]
    if blank and len({class_key(row["group"]) for row in filled}) == len(filled):
        raise BrokenFileError(
            f"each group is named in one row only, and {blank[0]!r} has none, as when a spreadsheet's cells are "
            "merged; every row of a group needs its name"
        )
    return filled

"""Class folders: `crack/1.jpg`, with split folders above or below the classes."""

from collections.abc import Iterator

from blemish.data.formats.annotation import Annotation
from blemish.data.inventory import Inventory, split_named

_MASK_FOLDERS = {"ground_truth", "masks"}


def read(files: Inventory) -> Iterator[Annotation]:
    folders = {
        name: [part for part in name.split("/")[:-1] if not split_named(part)]
        for name in files.images
        if _MASK_FOLDERS.isdisjoint(name.lower().split("/"))
    }
    folders = {name: parts for name, parts in folders.items() if parts}
    # A folder that holds all the others, such as `images/`, is not a class.
    level = 0
    while len({parts[level] for parts in folders.values()}) == 1 and all(len(p) > level + 1 for p in folders.values()):
        level += 1
    for name, parts in folders.items():
        yield Annotation(name, label=parts[level])

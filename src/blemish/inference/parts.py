"""Naming the physical part that an image shows."""

import os
from pathlib import PurePath

from blemish.core.card import Card
from blemish.core.files import match_in_path


def part_of(card: Card, image: str | None, root: str = "") -> str | None:
    """Return the part that an image shows: the part pattern's match, after the folder that the match begins in.

    Serial numbers start again each day, so `monday/p7_1.jpg` and `tuesday/p7_1.jpg` show two parts. The folder is
    given relative to `root`, if there is one.
    """
    if not image or (found := match_in_path(card.rules.part_pattern, image)) is None:
        return None
    folder, name = found
    steps = PurePath(os.path.relpath(folder or ".", root) if root else folder).parts
    return name if set(steps) <= {".."} else f"{PurePath(*steps).as_posix()}/{name}"

"""Cutting each labelled box out as an image of its own, for a classifier."""

import re
from pathlib import Path

from PIL import Image

from blemish.core.files import building
from blemish.core.images import read_image
from blemish.core.tables import csv_text
from blemish.data.dataset import Dataset

_MARGIN = 0.15
_SMALLEST_SIDE = 32


def write_crops(dataset: Dataset, out: Path) -> None:
    """Write each box with a margin as a PNG file, and list them all in `labels.csv` and `groups.csv`.

    Crops keep their image's split and group, so two defects of one part stay in one split.
    """
    rows: list[tuple[str, ...]] = [("image", "label", "split", "group")]
    with building(out) as folder:
        for sample in (sample for sample in dataset.samples if sample.shapes):
            image = Image.fromarray(read_image(sample.content(), None, dataset.bit_depth).pixels)
            for shape in sample.shapes:
                across, down = (
                    max(_MARGIN * side, (_SMALLEST_SIDE - side) / 2)
                    for side in (shape.x1 - shape.x0, shape.y1 - shape.y0)
                )
                window = (
                    max(0, shape.x0 - across),
                    max(0, shape.y0 - down),
                    min(image.width, shape.x1 + across),
                    min(image.height, shape.y1 + down),
                )
                name = f"{len(rows)}-{re.sub(r'[^a-zA-Z0-9]+', '-', Path(sample.name).stem)[:60]}.png"
                image.crop(window).save(folder / name)
                rows.append((name, shape.label, sample.split or "", sample.group))
        (folder / "labels.csv").write_bytes(csv_text(row[:3] for row in rows).encode())
        (folder / "groups.csv").write_bytes(csv_text(row[::3] for row in rows).encode())

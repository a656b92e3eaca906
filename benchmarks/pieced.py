"""Large frames pieced together from road images, off any tile grid."""

from pathlib import Path

import numpy as np
from PIL import Image

from blemish.core.images import read_image
from blemish.data.dataset import Dataset, Sample
from blemish.data.formats import voc
from blemish.data.loading import load_dataset

FRAME, SIDE = (3024, 1887), 512
COLUMNS, ROWS = 5, 3


def large_frames(data: Path, work: Path, split: str) -> Path:
    """Fifteen whole images in each frame, at a random offset, on their mean colour."""
    folder = work / f"pieced-{split}"
    if not folder.exists():
        dataset, rng, frames = load_dataset(data / "pavement").subset(split), np.random.default_rng(0), []
        (folder / "images").mkdir(parents=True)
        for start in range(0, len(dataset.samples), COLUMNS * ROWS):
            pieces = dataset.samples[start : start + COLUMNS * ROWS]
            images = [read_image(sample.path).pixels for sample in pieces]
            canvas, shapes = np.full((FRAME[1], FRAME[0], 3), np.mean(images, (0, 1, 2)), np.uint8), []
            left, top = rng.integers(1, (FRAME[0] - COLUMNS * SIDE, FRAME[1] - ROWS * SIDE)).tolist()
            for place, (sample, pixels) in enumerate(zip(pieces, images, strict=True)):
                x, y = left + SIDE * (place % COLUMNS), top + SIDE * (place // COLUMNS)
                canvas[y : y + SIDE, x : x + SIDE] = pixels
                shapes += [s._replace(x0=s.x0 + x, y0=s.y0 + y, x1=s.x1 + x, y1=s.y1 + y) for s in sample.shapes]
            name = f"images/{start}.jpg"
            Image.fromarray(canvas).save(folder / name, quality=92)
            frames.append(Sample(name, folder / name, FRAME, "", shapes=tuple(shapes)))
        (folder / "annotations").mkdir()
        for name, text in voc.write(Dataset(folder, "detect", "voc", dataset.classes, tuple(frames))):
            (folder / name).write_text(text, "utf-8")
    return folder / "images"

"""How many disguised copies of real images `audit` finds, and how many shots of one part it joins.

python benchmarks/copy_search.py DATA... [--seed N]

A folder with a `groups.csv` is searched with that file and all names hidden, and judged on its groups of six.
"""

import argparse
import csv
import shutil
import tempfile
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

import blemish
from blemish.core.files import find_images

ORIGINALS, PLANTED = 400, 100


def disguise(source: Path, target: Path, rng: np.random.Generator) -> None:
    """Save a copy that is flipped or turned, resized, relit and recompressed, all at once."""
    image = Image.open(source).convert("RGB").transpose(Image.Transpose(rng.integers(7)))
    scale = rng.uniform(0.5, 1.3)
    image = image.resize(
        (round(image.width * scale), round(image.height * scale)), Image.Resampling(rng.integers(1, 4))
    )
    image = ImageEnhance.Contrast(ImageEnhance.Brightness(image).enhance(rng.uniform(0.6, 1.4))).enhance(
        rng.uniform(0.8, 1.2)
    )
    image.save(target, quality=int(rng.integers(55, 95)))


def hide(sources: list[Path], folder: Path) -> None:
    """Copy the images into one class folder, under numbers that say nothing about them."""
    (folder / "a").mkdir()
    for number, source in enumerate(sources):
        shutil.copyfile(source, folder / "a" / f"{number}.jpg")


def found_groups(folder: Path) -> list[set[int]]:
    """Return the sets of duplicates that the audit finds, by the images' numbers."""
    return [{int(Path(name).stem) for name in names} for names in blemish.audit(folder).duplicates]


def planted_copies(data: Path, folder: Path, rng: np.random.Generator) -> str:
    """Mix disguised copies into a sample of the data, and report how many are found."""
    sources = [Path(path) for path in rng.permutation(list(find_images([data])))[:ORIGINALS]]
    hide(sources, folder)
    count = len(sources)
    for number in range(PLANTED):
        disguise(sources[number], folder / "a" / f"{count + number}.jpg", rng)
    groups = found_groups(folder)
    found = sum(any({number, count + number} <= group for group in groups) for number in range(PLANTED))
    joined = [originals for group in groups if len(originals := {number % count for number in group}) > 1]
    return f"{found} of {PLANTED} planted copies found; {sum(map(len, joined))} of {count} originals joined to another"


def shots_of_one_part(data: Path, folder: Path, rng: np.random.Generator) -> str:
    """Report how many of the shots that `groups.csv` puts together are joined without it."""
    rows = rng.permutation(list(csv.DictReader((data / "groups.csv").read_text("utf-8").splitlines())))
    hide([data / row["image"] for row in rows], folder)
    parts = defaultdict(list)
    for number, row in enumerate(rows):
        parts[row["group"]].append(number)
    groups = found_groups(folder)
    joined = {pair for group in groups for pair in combinations(sorted(group), 2)}
    share = np.mean([pair in joined for shots in parts.values() if len(shots) == 6 for pair in combinations(shots, 2)])
    return f"{share:.1%} of six-shot pairs joined; the largest group has {max(map(len, groups))} of {len(rows)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    for data in arguments.data:
        trial = shots_of_one_part if (data / "groups.csv").exists() else planted_copies
        with tempfile.TemporaryDirectory() as folder:
            print(f"{data.name}: {trial(data, Path(folder), np.random.default_rng(arguments.seed))}", flush=True)


if __name__ == "__main__":
    main()

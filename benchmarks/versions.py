"""Detection accuracy for the same minutes, against an earlier version of Blemish, on the sets of `box_sets.py`.

OLD_SOURCE, in the environment, is that version's `src` folder. The two take turns, with the whole machine each.
"""

import os
from pathlib import Path

from harness import BLEMISH, measure, row, run_parts

import blemish

MINUTES = {"aluminium-sheet": 2, "magnetic-tile": 2, "aitex": 2, "motorbike": 10}


def accuracy(data: Path, work: Path, sets: list[str]) -> None:
    row("Set", "Minutes", *(f"{age} {what}" for age in ("Old", "New") for what in ("mAP50", "epochs", "seconds")))
    for name in sets:
        cells = []
        for age, prefix in (("old", ["env", f"PYTHONPATH={os.environ['OLD_SOURCE']}"]), ("new", [])):
            run, seconds = blemish.Run(work / f"{name}-{age}"), None
            if not run.is_finished:
                options = ("--out", run.folder, "--minutes", MINUTES[name])
                seconds = round(measure(*prefix, *BLEMISH, "train", data / name, *options).seconds)
            cells += [run.metrics["map50"], f"{run.history[-1]['epoch']:.1f}", seconds]
        row(name, MINUTES[name], *cells)


if __name__ == "__main__":
    run_parts(__doc__, accuracy, sets=list(MINUTES))

"""`blemish audit` on 5,000 and 50,000 generated images, beside CleanVision; and on any other folders given.

python benchmarks/audit_speed.py [DATA...]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from copy_search import disguise
from harness import BLEMISH, machine, measure, peer_python

from blemish.core.threads import usable_cores
from blemish.data.synthetic import write_class_folders

PLANTED = 200
PEER = """
import sys
from cleanvision import Imagelab
lab = Imagelab(data_path=sys.argv[1], verbose=False)
lab.find_issues(n_jobs=int(sys.argv[2]), verbose=False)
"""


def main() -> None:
    python = peer_python("cleanvision")
    print(f"{machine()}; each generated set holds {PLANTED} disguised copies\n")
    print("| Images | Blemish, s | Peak MB | CleanVision, s | Lead | Sets of copies |\n|---|" + "---:|" * 5)
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as work:
        folders = {Path(name).name: Path(name) for name in sys.argv[1:]}
        for seed, count in enumerate((5000, 50_000)):
            folders[f"{count:,} generated, 128 px"] = folder = Path(work, str(count))
            write_class_folders(folder, count // 5, (128, 128), seed)
            for number in range(1, PLANTED + 1):
                disguise(folder / "good" / f"{number}.jpg", folder / "good" / f"{number + PLANTED}.jpg", rng)
        for name, folder in folders.items():
            ours = measure(*BLEMISH, "audit", folder, "--json")
            sets = len(json.loads(ours.output)["duplicates"])
            theirs = measure(python, "-c", PEER, folder, usable_cores())
            times = f"{ours.seconds:.1f} | {ours.megabytes:.0f} | {theirs.seconds:.1f}"
            print(f"| {name} | {times} | {theirs.seconds / ours.seconds:.1f}x | {sets} |", flush=True)


if __name__ == "__main__":
    main()

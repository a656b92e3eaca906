"""`blemish audit` on 5,000 and 50,000 generated images, beside CleanVision; and on any other folders given.

python benchmarks/audit_speed.py [DATA...]
"""

import sys
import tempfile
from pathlib import Path

from harness import BLEMISH, machine, measure, peer_python

from blemish.core.threads import usable_cores
from blemish.data.synthetic import write_class_folders

PEER = """
import sys
from cleanvision import Imagelab
lab = Imagelab(data_path=sys.argv[1], verbose=False)
lab.find_issues(n_jobs=int(sys.argv[2]), verbose=False)
"""


def main() -> None:
    python = peer_python("cleanvision")
    print(f"{machine()}\n\n| Images | Blemish, s | Peak MB | CleanVision, s | Lead |\n|---|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as work:
        folders = {Path(name).name: Path(name) for name in sys.argv[1:]}
        for seed, count in enumerate((5000, 50_000)):
            folders[f"{count:,} generated, 128 px"] = folder = Path(work, str(count))
            write_class_folders(folder, count // 5, (128, 128), seed)
        for name, folder in folders.items():
            ours = measure(*BLEMISH, "audit", folder, "--json")
            theirs = measure(python, "-c", PEER, folder, usable_cores())
            times = f"{ours.seconds:.1f} | {ours.megabytes:.0f} | {theirs.seconds:.1f}"
            print(f"| {name} | {times} | {theirs.seconds / ours.seconds:.1f}x |", flush=True)


if __name__ == "__main__":
    main()

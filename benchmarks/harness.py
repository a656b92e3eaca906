"""What the benchmarks share: the peers' environment, and timing a whole process."""

import os
import platform
import subprocess
import sys
import time
import venv
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
BLEMISH = [sys.executable, "-m", "blemish"]

# Peers live apart: Ultralytics is under the AGPL, and is no dependency of Blemish.
_PEERS = HERE.parent / ".venv-peers"
_OFFLINE = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "NNCF_CI": "1"}
_NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}

# A child's peak memory starts at its parent's, so a small go-between does the measuring.
_MEASURE = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:]).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
sys.exit(status)
"""


class Measured(NamedTuple):
    seconds: float
    megabytes: float
    output: str

    @property
    def last_line(self) -> str:
        return self.output.rpartition("\n")[2]


def peer_python(*packages: str) -> str:
    python = _PEERS / "bin" / "python"
    if not python.exists():
        venv.create(_PEERS, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return str(python)


def measure(*command: object, cwd: Path | None = None) -> Measured:
    """Linux only, for the unit of peak memory."""
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-S", "-c", _MEASURE, *map(str, command)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | _OFFLINE | _NO_TELEMETRY,
        check=False,
    )
    if done.returncode:
        sys.exit(done.stdout[-2000:] + done.stderr[-4000:])
    output, _, megabytes = done.stdout.rstrip().rpartition("\n")
    return Measured(time.perf_counter() - started, float(megabytes), output)


def machine() -> str:
    names = [line for line in Path("/proc/cpuinfo").read_text("utf-8").splitlines() if line.startswith("model name")]
    return f"{names[0].partition(': ')[2] if names else platform.machine()}, {len(os.sched_getaffinity(0))} cores"

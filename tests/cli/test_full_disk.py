import subprocess
import sys

import pytest
from conftest import put, run_cli

import blemish


def with_files_limited_to(size, *arguments):
    """A write past the limit fails as it does on a full disk."""
    resource = pytest.importorskip("resource")
    command = [sys.executable, "-B", "-m", "blemish", *map(str, arguments)]
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))  # noqa: E731
    return subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)


@pytest.mark.parametrize("command", ["predict", "survey"])
def test_a_full_disk_is_told_and_the_job_goes_on_afterwards(command, detector, box_data, tmp_path):
    def arguments(name):
        return [command, detector.folder, box_data / "images", "--resume", "--out", tmp_path / f"{name}.csv"]

    done = with_files_limited_to(9000, *arguments("broken"))
    assert done.returncode == 2 and "free space" in done.stderr and "Traceback" not in done.stderr
    assert [run_cli(*arguments(name)).returncode for name in ("broken", "whole")] == [0, 0]
    broken, whole = (
        tmp_path / f"{name}.csv" / ("distress.csv" if command == "survey" else "") for name in ("broken", "whole")
    )
    assert broken.read_bytes() == whole.read_bytes()


@pytest.mark.slow
def test_training_goes_on_after_a_full_disk_and_after_a_stop_between_its_first_files(small, tmp_path):
    arguments = ["train", small["classify"], "--out", tmp_path, "--epochs", 1, "--no-export"]
    done = with_files_limited_to(100_000, *arguments)
    assert done.returncode == 2 and "free space" in done.stderr and not list(tmp_path.glob("*.safetensors"))
    for name in ("config.toml", "history.csv"):
        (tmp_path / name).unlink()
    put(tmp_path / ".weights.12-34.partial.safetensors", "half")
    blemish.train(small["classify"], tmp_path, epochs=1, export=False, resume=True)
    assert {path.name for path in tmp_path.iterdir()} == {
        "config.toml",
        "history.csv",
        "split.csv",
        "weights.safetensors",
    }

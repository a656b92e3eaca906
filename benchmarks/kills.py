"""Kills each resumable command at random moments, and compares what it ends with against an unbroken run."""

import random
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from harness import BLEMISH, fill, measure, run_parts

from blemish.data.synthetic import write_class_folders, write_voc

KILLS = 20
STUDY = """
title = "Flips"
seeds = 2
settings = { epochs = 6 }
variants = [{ name = "Without", settings = { augmentation = { flip = "none" } } }, { name = "With" }]
"""


def broken_and_whole(
    arguments: Callable[[Path], list[object]], folder: Path, files: list[str], window: tuple[float, float]
) -> None:
    """`window` bounds the seconds from a start to its kill. A run that ends first is checked, and begun again."""
    shutil.rmtree(folder, ignore_errors=True)
    measure(*BLEMISH, *arguments(folder / "whole"))
    rng, kills, endings, differences = random.Random(0), 0, 0, 0
    while kills < KILLS or not endings or (folder / "broken").exists():
        command = [*BLEMISH, *map(str, arguments(folder / "broken")), "--resume"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            try:
                errors = process.communicate(timeout=rng.uniform(*window) if kills < KILLS else None)[1]
            except subprocess.TimeoutExpired:
                process.kill()
                kills += 1
                continue
        assert not process.returncode, errors
        endings += 1
        differences += sum((folder / "whole" / n).read_bytes() != (folder / "broken" / n).read_bytes() for n in files)
        shutil.rmtree(folder / "broken")
    print(f"  {kills} kills, {endings} finished runs, {differences} files that differ from the unbroken run's")


def train(_data: Path, work: Path) -> None:
    if not (work / "few-parts").exists():
        write_voc(work / "few-parts", 60, (96, 96))
    broken_and_whole(
        lambda out: ["train", work / "few-parts", "--out", out, "--epochs", 40],
        work / "kill-train",
        ["weights.safetensors", "split.csv", "config.toml"],
        (2.5, 7),
    )


def study(_data: Path, work: Path) -> None:
    if not (work / "few-classes").exists():
        write_class_folders(work / "few-classes", 12, (64, 64))
    (work / "study.toml").write_text(STUDY, "utf-8")
    broken_and_whole(
        lambda out: ["study", work / "study.toml", work / "few-classes", "--out", out],
        work / "kill-study",
        ["table.csv", "runs/2-with/seed-1/weights.safetensors"],
        (2.5, 7),
    )


def predict(data: Path, work: Path) -> None:
    images = fill(work / "kill-images", sorted((data / "pavement").rglob("*.jpg")), 1500)
    broken_and_whole(
        lambda out: ["predict", "pavement", images, "--out", out / "rows.csv"],
        work / "kill-predict",
        ["rows.csv"],
        (0.3, 1.3),
    )


def survey(data: Path, work: Path) -> None:
    images = fill(work / "kill-frames", sorted((data / "pavement").rglob("*.jpg")), 500)
    broken_and_whole(
        lambda out: ["survey", "pavement", images, "--out", out, "--mm-per-pixel", 8, "--spacing", 4],
        work / "kill-survey",
        ["frames.jsonl", "distress.csv", "sections.csv"],
        (0.8, 2.5),
    )


if __name__ == "__main__":
    run_parts(__doc__, train, study, predict, survey)

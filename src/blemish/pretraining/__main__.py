"""Rebuilds the base weights and the bundled road model from their two public data sets."""

from pathlib import Path
from typing import Annotated

import typer

from blemish.core.files import write_file
from blemish.data.dataset import Dataset
from blemish.pretraining.distillation import distil
from blemish.runtime.model_file import MODEL_FILE, SHIPPED_WEIGHTS, WEIGHTS_FILE
from blemish.training.hardware import choose_hardware
from blemish.training.job import train
from blemish.training.planning import input_size
from blemish.training.preparation import read_data, screened, split_for_training
from blemish.training.recipe import Recipe, make_recipe, read_settings
from blemish.training.starting import BASE_FILE
from blemish.training.weights import write_tensors

_BASE_SHARE = 52 / 112
_ROAD_STEPS = ((320, 38 / 112, 0.01), (384, 22 / 112, 0.0045))
"""Input size, share of the time and learning rate. Epochs are cheap when small, and faint cracks show when large."""


def rebuild(
    pavement: Annotated[Path, typer.Argument(help="RDD2022's China_Drone part, split into train, val and test.")],
    steel: Annotated[Path, typer.Argument(help="X-SDD, split likewise.")],
    work: Annotated[Path, typer.Option(help="Checkpoints go here, and a stopped job goes on from them.")],
    out: Annotated[Path, typer.Option(help="By default the package's own weights are replaced.")] = SHIPPED_WEIGHTS,
    minutes: Annotated[float, typer.Option(help="Of training, for all steps together.")] = 112,
    generated: Annotated[int, typer.Option(min=8, help="How many surfaces to generate.")] = 1500,
    export: Annotated[bool, typer.Option(help="Without it, run this again where OpenVINO is, to finish.")] = True,
) -> None:
    """Distil the base weights, then train the road model from them."""
    recipe = make_recipe(read_settings("pavement"), {"data": str(pavement), "minutes": minutes * _BASE_SHARE})

    def prepared(own: Recipe) -> Dataset:
        return split_for_training(screened(read_data(own), own), own, input_size(recipe), {}).dataset

    if not (base := work / WEIGHTS_FILE).is_file():
        lessons = recipe.changed(optimiser="muon")
        datasets = prepared(recipe), prepared(Recipe(data=str(steel)))
        write_tensors(base, *distil(*datasets, lessons, generated, work, choose_hardware(None)))
    start = base
    for side, share, rate in _ROAD_STEPS:
        step = recipe.changed(start=str(start), size=(side, side), learning_rate=rate, minutes=minutes * share)
        start = train(step, work / f"pavement-{side}", resume=True, export=export and side == _ROAD_STEPS[-1][0]).folder
    if export:
        write_file(out / BASE_FILE.name, base.read_bytes())
        for name in (MODEL_FILE, WEIGHTS_FILE):
            write_file(out / "pavement" / name, (start / name).read_bytes())


if __name__ == "__main__":
    typer.run(rebuild)

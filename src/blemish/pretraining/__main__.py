"""Rebuilds the base weights and the bundled road model from their two public data sets."""

from pathlib import Path
from typing import Annotated

import typer

from blemish.core.files import write_file
from blemish.data.dataset import Dataset
from blemish.pretraining.distillation import School
from blemish.runtime.model_file import MODEL_FILE, SHIPPED_WEIGHTS, WEIGHTS_FILE
from blemish.training.hardware import choose_hardware
from blemish.training.job import train
from blemish.training.preparation import read_data, screened, split_for_training
from blemish.training.recipe import Augmentation, Recipe, make_recipe, read_settings
from blemish.training.starting import BASE_FILE
from blemish.training.weights import Weights, write_tensors

_AUGMENTATION = Augmentation(
    zoom=0.5, aspect=0.2, saturation=0.5, hue=0.015, brightness=0.3, contrast=0.3, mosaic=0.6, rotation=5
)


def rebuild(
    pavement: Annotated[Path, typer.Argument(help="RDD2022's China_Drone part, split into train, val and test.")],
    steel: Annotated[Path, typer.Argument(help="X-SDD, split likewise.")],
    work: Annotated[Path, typer.Option(help="Checkpoints go here, and a stopped job goes on from them.")],
    out: Annotated[Path, typer.Option(help="By default the package's own weights are replaced.")] = SHIPPED_WEIGHTS,
    minutes: Annotated[float, typer.Option(help="Of training, for all steps together.")] = 12,
    generated: Annotated[int, typer.Option(min=8, help="How many surfaces to generate.")] = 6000,
    batch: Annotated[int, typer.Option(min=4, help="The road model's; the others' follow.")] = 64,
    export: Annotated[bool, typer.Option(help="Without it, run this again where OpenVINO is, to finish.")] = True,
) -> None:
    """Distil the base weights from DINOv2, train an expert for roads, and distil the road model from that."""
    recipe = make_recipe(read_settings("pavement"), {"data": str(pavement)})

    def lesson(share: float, pictures: int, rate: float) -> Recipe:
        return recipe.changed(
            minutes=minutes * share, batch=pictures, learning_rate=rate, optimiser="muon", augmentation=_AUGMENTATION
        )

    base, taught = work / BASE_FILE.name, work / "taught" / WEIGHTS_FILE
    if not taught.is_file():
        school = School(prepared(recipe), work, choose_hardware(None))
        if not base.is_file():
            _write_halved(
                base, school.base(prepared(Recipe(data=str(steel))), generated, lesson(0.3, batch * 3 // 2, 0.015))
            )
        expert = school.expert(lesson(0.1, batch // 2, 0.0002))
        _write_halved(taught, school.road_model(base, expert, lesson(0.6, batch, 0.012)))
    if export:
        # One epoch that hardly moves a weight settles the batch norms on ordinary pictures, and makes a run.
        settling = recipe.changed(start=str(taught), epochs=1, learning_rate=1e-5, frozen_stages=0)
        run = train(settling, work / "pavement", resume=True)
        write_file(out / BASE_FILE.name, base.read_bytes())
        for name in (MODEL_FILE, WEIGHTS_FILE):
            write_file(out / "pavement" / name, (run.folder / name).read_bytes())


def prepared(recipe: Recipe) -> Dataset:
    return split_for_training(screened(read_data(recipe), recipe), recipe, (0, 0), {}).dataset


def _write_halved(path: Path, weights: Weights) -> None:
    write_tensors(
        path, {n: t.half() if t.is_floating_point() else t for n, t in weights.tensors.items()}, weights.origin
    )


if __name__ == "__main__":
    typer.run(rebuild)

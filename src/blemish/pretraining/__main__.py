"""Rebuilding the base weights and the bundled road model from their two public data sets."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from blemish.core.files import write_file
from blemish.inference.model_file import MODEL_FILE, SHIPPED_WEIGHTS, WEIGHTS_FILE
from blemish.pretraining.distillation import distil_base, distil_roads
from blemish.pretraining.ensemble import distil_ensemble
from blemish.training.config import Config, make_config, read_settings
from blemish.training.export import export_with_data
from blemish.training.hardware import choose_hardware
from blemish.training.initialisation import BASE_FILE
from blemish.training.pipeline import make_plan, train
from blemish.training.plan import Plan
from blemish.training.planner import plan_data, plan_training
from blemish.training.weights import Weights, load_weights, write_tensors

_STEPS = Path(__file__).with_name("steps.toml")


def rebuild(
    pavement: Annotated[Path, typer.Argument(help="RDD2022's China_Drone set, split into train, val and test.")],
    steel: Annotated[Path, typer.Argument(help="X-SDD, split likewise.")],
    work: Annotated[Path, typer.Option(help="Checkpoints go here, and a stopped rebuild goes on from them.")],
    out: Annotated[Path, typer.Option(help="By default the package's own weights are replaced.")] = SHIPPED_WEIGHTS,
    time_scale: Annotated[float, typer.Option(help="Multiplies each step's minutes, five hours in all.")] = 1.0,
    generated: Annotated[int, typer.Option(min=8, help="How many surfaces to generate.")] = 1500,
    export: Annotated[bool, typer.Option(help="Without it, run this again where OpenVINO is, to finish.")] = True,
) -> None:
    """Distil the base weights, train three road models from them, and distil those into one."""
    shared, steps = read_settings("pavement") | {"data": str(pavement)}, read_settings(_STEPS)
    hardware = choose_hardware(None)
    road_plan, road_data = make_plan(make_config(shared), hardware)
    roads, steel_strip = road_data.dataset, make_plan(Config(data=str(steel)), hardware)[1].dataset

    def config_of(step: str) -> Config:
        return make_config(shared, steps[step], {"minutes": time_scale * steps[step]["minutes"]})

    def plan_of(step: str) -> Plan:
        config = config_of(step).changed(pretrained=False)  # each distillation brings its own starting weights
        data_plan = plan_data(config, road_data.task, roads, None)
        return plan_training(config, data_plan, road_data.task, roads.subset("train"), None, hardware)

    def distilled(step: str, distil: Callable[[Plan, Path], Weights]) -> Path:
        if not (path := work / step / WEIGHTS_FILE).is_file():
            weights = distil(plan_of(step), path.with_name("checkpoint.safetensors"))
            write_tensors(path, weights.tensors, weights.metadata)
        return path

    def trained(step: str, start: Path, suffix: str = "") -> Path:
        own = config_of(step).changed(start=str(start))
        return train(own, work / (step + suffix), resume=True, export=False).folder / WEIGHTS_FILE

    base = distilled("base", partial(distil_base, roads, steel_strip, generated))
    plain = trained("plain", trained("small", base))
    with_features = trained(
        "cooldown", distilled("features", partial(distil_roads, load_weights(plain), roads)), "-features"
    )
    mixed = trained("cooldown", trained("mixed", plain), "-mixed")
    teachers = [load_weights(path) for path in (with_features, mixed, plain)]
    road = distilled("ensemble", partial(distil_ensemble, teachers, roads))
    if export:
        content, _ = export_with_data(load_weights(road), road_data, road_plan, "auto")
        write_file(out / BASE_FILE.name, base.read_bytes())
        write_file(out / "pavement" / WEIGHTS_FILE, road.read_bytes())
        write_file(out / "pavement" / MODEL_FILE, content)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("blemish").setLevel(logging.INFO)
    typer.run(rebuild)

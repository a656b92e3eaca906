"""Rebuilding the base weights and the bundled road model from their public sources."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from blemish.core.card import Card
from blemish.core.files import write_file
from blemish.data.loading import load_dataset
from blemish.inference.model_file import MODEL_FILE, SHIPPED_WEIGHTS, WEIGHTS_FILE
from blemish.models.registry import ModelSpec, completed
from blemish.pretraining.base import distil_base
from blemish.pretraining.diffuse_defects import ALL_PAINTERS
from blemish.pretraining.pool import Pool, make_pool
from blemish.pretraining.road import plan_roads, train_roads
from blemish.pretraining.teacher import teacher_maps
from blemish.pretraining.views import Views
from blemish.training.config import layered, make_config, read_settings
from blemish.training.hardware import choose_hardware
from blemish.training.initialisation import ANY_DEFECT, BASE_FILE
from blemish.training.planner import recorded_plan
from blemish.training.weights import RunMetadata, load_weights, read_state, write_tensors

_STEPS = Path(__file__).with_name("steps.toml")
_Steel = Annotated[Path, typer.Argument(help="X-SDD, split into train, val and test.")]
_Work = Annotated[Path, typer.Option(help="Checkpoints go here, and a stopped rebuild goes on from them.")]
_Out = Annotated[Path, typer.Option(help="By default the package's own weights are replaced.")]
_Config = Annotated[Path | None, typer.Option(help="Settings to lay over those in steps.toml, in the same tables.")]
_Teacher = Annotated[Path | None, typer.Option(help="timm's file of DINOv2, in place of a download.")]

app = typer.Typer(add_completion=False)


def _settings(step: str, config: Path | None) -> dict[str, Any]:
    return layered(read_settings(_STEPS)[step], read_settings(config).get(step, {}) if config else {})


@app.command()
def base(
    photos: Annotated[Path, typer.Argument(help="Folders of .webp photographs. Those of materials are textures-*.")],
    steel: _Steel,
    work: _Work,
    out: _Out = SHIPPED_WEIGHTS,
    config: _Config = None,
    pictures: Annotated[int, typer.Option(min=20, help="How many pictures the teacher describes.")] = 3400,
    teacher: _Teacher = None,
) -> None:
    """Distil the base weights from DINOv2."""
    plan = recorded_plan(make_config(_settings("base", config)))
    hardware, strips = choose_hardware(plan.device), load_dataset(steel).subset("train").samples
    if (kept := work / "pool.safetensors").is_file():
        tensors = read_state(kept)[0]
        maps, pool = tensors.pop("maps"), Pool(**tensors)
    else:
        textures = sorted(photos.glob("textures-*/*.webp"))
        others = sorted({*photos.rglob("*.webp")} - {*textures})
        pool = make_pool(others, textures, [sample.path for sample in strips], pictures, hardware.device)
        maps = teacher_maps(pool.marked, hardware, teacher)
        if not hardware.is_gpu:  # a GPU makes them again sooner than it could save them
            write_tensors(kept, pool._asdict() | {"maps": maps}, {})
    classes = (*ALL_PAINTERS, ANY_DEFECT)
    spec = completed(ModelSpec(plan.model, len(classes), plan.size, plan.network))
    views = Views(Pool(*(each.to(hardware.device) for each in pool)), maps.to(hardware.device), plan.size[0])
    tensors = distil_base(spec, views, plan, hardware, work / "base-checkpoint.safetensors")
    metadata = RunMetadata(
        spec=spec,
        card=Card(task="detect", network=spec.name, classes=classes, input_size=plan.size),
        images={sample.digest: "train" for sample in strips},
        hardware=str(hardware),
    )
    halves = {name: each.half() if torch.is_floating_point(each) else each for name, each in tensors.items()}
    write_tensors(out / BASE_FILE.name, halves, metadata)


@app.command()
def road(
    pavement: Annotated[Path, typer.Argument(help="RDD2022's China_Drone set, split into train, val and test.")],
    motorbike: Annotated[Path, typer.Argument(help="Its China_MotorBike set, split likewise.")],
    sound: Annotated[Path, typer.Argument(help="JPEG files of sound road, split likewise.")],
    steel: _Steel,
    work: _Work,
    out: _Out = SHIPPED_WEIGHTS,
    config: _Config = None,
    teacher: _Teacher = None,
    start: Annotated[str | None, typer.Option(help="A road model to go on from, in place of the base.")] = None,
    export: Annotated[bool, typer.Option(help="Without it, run this again where OpenVINO is, to finish.")] = True,
) -> None:
    """Train the road model from the base weights in --out, or from --start."""
    wanted = make_config(read_settings("pavement"), _settings("road", config), {"data": str(pavement), "start": start})
    plan, data = plan_roads(wanted, [pavement, motorbike], sound)
    if not (file := work / WEIGHTS_FILE).is_file():
        teacher_plan = plan.changed(**_settings("teacher", config))
        weights = train_roads(data, plan, teacher_plan, out / BASE_FILE.name, teacher, work)
        write_tensors(file, weights.tensors, weights.metadata)
    if export:
        from blemish.pretraining.road_export import road_file

        strips = [sample.path for sample in load_dataset(steel).subset("train").samples]
        # Distress is easier to see in forward views, so limits that they helped to set would be too lax from above.
        kept = (s for s in data.dataset.samples if s.split != "val" or not s.name.startswith(f"{motorbike.name}/"))
        data = replace(data, dataset=data.dataset.with_samples(kept))
        write_file(out / "pavement" / MODEL_FILE, road_file(load_weights(file), data, plan, strips))
        write_file(out / "pavement" / WEIGHTS_FILE, file.read_bytes())


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("blemish").setLevel(logging.INFO)
    app()

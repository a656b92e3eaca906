"""The road model: a teacher learns the labelled roads, and a compact detector learns from both."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import torch

from blemish.models.compact import CompactDetector
from blemish.models.registry import build
from blemish.pretraining.distillation import Distillation, Taught
from blemish.pretraining.road_data import read_roads, sound_road, with_distractors
from blemish.pretraining.road_teacher import RoadTeacher
from blemish.pretraining.stage import Student, train_stage
from blemish.training import planner
from blemish.training.config import Config
from blemish.training.dataset import ImageDataset
from blemish.training.hardware import choose_hardware
from blemish.training.initialisation import earlier_run, load_base, load_start
from blemish.training.pipeline import split_and_plan
from blemish.training.plan import Plan
from blemish.training.preparation import TrainingData, screened
from blemish.training.tasks.detect import DetectObjective
from blemish.training.weights import RunMetadata, Weights

_CACHE_BYTES = 5 * 2**30


def plan_roads(config: Config, labelled: list[Path], sound: Path) -> tuple[Plan, TrainingData]:
    """Read all the road images, leave out training images that show a held-out spot, and plan the training."""
    data = read_roads(config, labelled)
    data = replace(data, dataset=data.dataset.with_samples([*data.dataset.samples, *sound_road(sound)]))
    data_plan = planner.plan_data(config, data.task, data.dataset, None)
    return split_and_plan(config, data_plan, screened(data, config, None), None, choose_hardware(config.device))


def train_roads(
    data: TrainingData, plan: Plan, teacher_plan: Plan, base: Path, dinov2: Path | None, work: Path
) -> Weights:
    """Train the teacher, unless it has no minutes, and then the road model. Checkpoints go into `work`.

    Both start from the plan's `start`, or else from the `base` weights.
    """
    roads = data.dataset
    spec, card = planner.spec_of(plan, roads.classes), planner.card_of(plan, data.task, roads.subset("train"))
    training = ImageDataset(with_distractors(roads.subset("train")), plan.size, _CACHE_BYTES)
    validation = ImageDataset(roads.subset("val"), plan.size)

    def initial() -> CompactDetector:
        torch.manual_seed(plan.seed)
        load_base(detector := build(spec), roads.classes, None, base)
        if plan.start:
            load_start(detector, roads.classes, Path(plan.start), earlier_run(plan.start))
        return cast(CompactDetector, detector)

    def trained(name: str, student: Student, objective: DetectObjective) -> Student:
        return train_stage(student, objective, training, validation, work / f"{name}.safetensors")

    student = Student(initial())
    objective = DetectObjective(student.detector, plan.size, plan)
    if teacher_plan.minutes:
        teacher: Student = RoadTeacher(initial(), plan.size[0], dinov2)
        teacher = trained("teacher", teacher, DetectObjective(teacher.detector, plan.size, teacher_plan))
        student = Taught(student.detector, teacher)
        objective = Distillation(student.detector, plan.size, plan, len(roads.classes))
    detector = trained("road", student, objective).detector
    images = {sample.digest: sample.split or "train" for sample in roads.samples}
    metadata = RunMetadata(spec=spec, card=card, images=images, hardware=str(choose_hardware(plan.device)))
    return Weights({name: tensor.cpu() for name, tensor in detector.state_dict().items()}, metadata)

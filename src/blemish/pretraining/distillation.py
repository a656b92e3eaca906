"""The three long trainings behind the shipped weights: the base, the roads' expert, and the road model."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import torch

from blemish.core.console import note
from blemish.data.dataset import Dataset
from blemish.data.marks import MARKS
from blemish.networks.catalogue import DEFAULTS, Design, build, completed
from blemish.networks.compact import CompactDetector
from blemish.pretraining.lessons import SIZE, Lessons
from blemish.pretraining.students import Imitating, Student, teaching
from blemish.pretraining.teachers import Dino, Expert
from blemish.runtime.model_file import Card
from blemish.training.budget import Deadline
from blemish.training.feed import Batches, Feed, Images
from blemish.training.hardware import Hardware
from blemish.training.loop import Loop
from blemish.training.objectives import Detecting, Objective
from blemish.training.planning import input_size
from blemish.training.recipe import Recipe
from blemish.training.starting import load_start
from blemish.training.state import State
from blemish.training.weights import Origin, Weights, load_weights

_SECONDS_BETWEEN_CHECKPOINTS = 60


@dataclass(frozen=True)
class School:
    """Each training takes its minutes, size, batch and rate from a recipe. A stopped one goes on from `work`."""

    roads: Dataset
    work: Path
    hardware: Hardware

    def base(self, steel: Dataset, generated: int, recipe: Recipe) -> Weights:
        size, roads = input_size(recipe), replace(self.roads, classes=(*self.roads.classes, *MARKS))
        lessons = Lessons(Images(roads.part("train"), size), steel.part("train"), generated, recipe.batch or 0)
        detector, origin = self._detector(recipe, roads, steel)
        student = Student(detector, teaching(Dino(SIZE[0]), lessons, lessons.shares, self.hardware))
        objectives = Detecting(detector, SIZE, recipe), Detecting(detector, size, recipe)
        objective = Imitating(*objectives, len(roads.classes), lessons.boxed)
        state = State(student, recipe, self.hardware)
        return Weights(
            cast(Student, self._fit("base", state, lessons, objective, recipe)).detector.state_dict(), origin
        )

    def expert(self, recipe: Recipe, zoom: float = 1.0) -> Expert:
        size = input_size(recipe)
        torch.manual_seed(recipe.seed)
        expert = Expert(size[0], len(self.roads.classes), zoom)
        state = State(expert, recipe, self.hardware)
        state.optimisers = [expert.optimiser(recipe.learning_rate or 0)]
        return cast(Expert, self._fit("expert", state, self._feed(recipe), Detecting(expert, size, recipe), recipe))

    def road_model(self, base: Path, expert: Expert, recipe: Recipe, **weights: float) -> Weights:
        feed, (detector, origin) = self._feed(recipe), self._detector(recipe, self.roads)
        load_start(detector, self.roads.classes, base, start := load_weights(base))
        origin.images = start.origin.images
        student = Student(detector, teaching(expert, feed, [feed.batch_size], self.hardware))
        detecting = Detecting(detector, input_size(recipe), recipe)
        objective = Imitating(detecting, detecting, len(self.roads.classes), feed.batch_size, **weights)
        state = State(student, recipe, self.hardware)
        return Weights(cast(Student, self._fit("road", state, feed, objective, recipe)).detector.state_dict(), origin)

    def _feed(self, recipe: Recipe) -> Feed:
        return Feed(Images(self.roads.part("train"), input_size(recipe)), recipe)

    def _detector(self, recipe: Recipe, *datasets: Dataset) -> tuple[CompactDetector, Origin]:
        classes, size = datasets[0].classes, input_size(recipe)
        design = completed(Design(DEFAULTS["detect"], len(classes), size))
        torch.manual_seed(recipe.seed)
        return cast(CompactDetector, build(design)), Origin(
            design=design,
            card=Card(task="detect", network=design.name, classes=classes, input_size=size),
            images={sample.digest: "train" for dataset in datasets for sample in dataset.part("train").samples},
            hardware=str(self.hardware),
        )

    def _fit(self, name: str, state: State, feed: Batches, objective: Objective, recipe: Recipe) -> torch.nn.Module:
        if (checkpoint := self.work / f"{name}-checkpoint.safetensors").is_file():
            state.restore(checkpoint)
        record, saved = state.progress, time.monotonic()

        def keep() -> None:
            nonlocal saved
            if record.done >= 1 or time.monotonic() > saved + _SECONDS_BETWEEN_CHECKPOINTS:
                state.save(checkpoint)
                saved = time.monotonic()

        if record.done < 1:
            loop = Loop(
                state, feed, Images(self.roads.part("val"), input_size(recipe)), objective, recipe, self.hardware
            )
            end = time.monotonic() + 60 * (recipe.minutes or 0) * (1 - record.done)
            loop.run(Deadline(end, lambda _pace: 0.0, record.done), keep)
        pictures, figure = record.step * feed.batch_size, record.history[-1]["val_map50"]
        note(f"The {name} saw {pictures:,} pictures; its validation mAP50 is {figure:.3f}.")
        return state.averaged

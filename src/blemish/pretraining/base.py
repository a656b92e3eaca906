"""Base weights: a compact network learns DINOv2's features, boxes of synthetic defects, and to compare patches."""

import copy
import time
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from blemish.core.logs import get_logger
from blemish.models.anomaly import EMBEDDING_SIZE
from blemish.models.base import Network
from blemish.models.compact import CompactDetector, patch_features, patch_width
from blemish.models.registry import ModelSpec, build
from blemish.pretraining.teacher import CELL, COMPONENTS
from blemish.pretraining.views import ViewBatch, Views
from blemish.training.budget import Deadline, Steps
from blemish.training.checkpoint import TrainState
from blemish.training.hardware import Hardware, reusing_memory
from blemish.training.losses.aligned import aligned_loss
from blemish.training.optim import rate_factor
from blemish.training.plan import Plan

logger = get_logger(__name__)

_FEATURE_WEIGHT, _BOX_WEIGHT, _RANKING_WEIGHT = 6.0, 0.8, 0.4
_OTHER_REFERENCES = 3
_REPORTS = 20
_STEPS_PER_EPOCH = 100


class BaseStudent(Network):
    """A compact detector, with two linear layers on its patch features. Anomaly networks keep `embed`."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.detector = cast(CompactDetector, build(spec))
        self.imitate = nn.Conv2d(patch_width(self.detector.trunk), COMPONENTS, 1)
        self.embed = nn.Conv2d(patch_width(self.detector.trunk), EMBEDDING_SIZE, 1)

    def early_stages(self) -> list[nn.Module]:
        return self.detector.early_stages()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return, for the images of a `ViewBatch`, the imitated features, the embeddings, and each head's outputs."""
        detector, count = self.detector, len(images) // 4
        trunk = detector.trunk(images)
        merged = detector.merged(trunk, CELL)
        patches = patch_features(trunk, merged)
        boxed = {CELL: merged[: 2 * count]}
        for stride in detector.strides[1:]:
            boxed[stride] = detector.merged(boxed | {stride: trunk[stride][: 2 * count]}, stride)
        found = (detector.heads[str(stride)](boxed[stride]) for stride in detector.strides)
        return self.imitate(patches[: 3 * count]), self.embed(patches[2 * count :]), *found

    def losses(self, outputs: tuple[Tensor, ...], batch: ViewBatch) -> Tensor:
        """Return the losses for features, boxes and ranking, (3,)."""
        imitated, embedded, *found = (output.float() for output in outputs)
        size, box_losses = (batch.images.shape[3], batch.images.shape[2]), []
        for stride, raw in zip(self.detector.strides, found, strict=True):
            alone = copy.copy(self.detector)  # each head learns every box, since a network may have only one
            alone.strides = (stride,)
            box_losses.append(aligned_loss(alone, raw, batch.boxes, size, last_is_any=True))
        ranking = ranking_loss(functional.normalize(embedded.flatten(2).mT, dim=2), batch)
        return torch.stack((functional.mse_loss(imitated, batch.features), torch.stack(box_losses).mean(), ranking))


def ranking_loss(embedded: Tensor, batch: ViewBatch) -> Tensor:
    """Ask that each defective cell lies further from its nearest reference cell than any sound cell of its view does.

    `embedded` are unit vectors, (2 * B, cells, size), for the paired views and then their references. Other pictures'
    references are searched too, since a real memory bank holds many kinds of patch.
    """
    views, references = embedded.chunk(2)
    others = torch.cat([references.roll(step + 1, 0) for step in range(_OTHER_REFERENCES)], 1)
    own = (views @ references.mT).masked_fill(batch.barred, -1).max(2).values
    scores = 4 * (1.01 - torch.maximum(own, (views @ others.mT).max(2).values)).log()
    worst_sound = scores.masked_fill(~batch.sound, -1e4).logsumexp(1, keepdim=True)
    shares = batch.defective / batch.defective.sum(1, keepdim=True).clamp(min=1).sqrt()
    return (functional.softplus(worst_sound - scores) * shares).sum() / shares.sum().clamp(min=1)


def distil_base(spec: ModelSpec, views: Views, plan: Plan, hardware: Hardware, checkpoint: Path) -> dict[str, Tensor]:
    """Train a detector for the plan's budget, from random weights, and return the averaged weights."""
    torch.manual_seed(plan.seed)
    student, count = BaseStudent(spec), plan.batch // 4
    state = TrainState(student, plan, hardware)
    state.enter_training_mode()
    if checkpoint.is_file():
        state.restore(checkpoint)
    record, network = state.progress, cast(nn.Module, student)
    torch.manual_seed(plan.seed + record.step)
    if hardware.is_gpu:
        network = hardware.replaying(student, views.batch(count).images.permute(0, 2, 3, 1).byte())
    end = time.monotonic() + 60 * (plan.minutes or 0) * (1 - record.done)
    budget = Steps(plan.epochs * _STEPS_PER_EPOCH) if plan.epochs else Deadline(end, lambda _pace: 0.0, record.done)
    weights, recent = torch.tensor((_FEATURE_WEIGHT, _BOX_WEIGHT, _RANKING_WEIGHT), device=hardware.device), []
    with reusing_memory():
        while record.done < 1:
            batch = views.batch(count)
            with hardware.autocast():
                outputs = network(batch.images)
            losses = student.losses(outputs, batch)
            state.descend(losses @ weights, rate_factor(plan, record.done, record.step, 0))
            recent.append(losses.detach())
            before, record.done = record.done, budget.done(record.step, 0.0)
            if int(before * _REPORTS) < int(record.done * _REPORTS):
                features, boxes, ranking = torch.stack(recent).mean(0).tolist()
                logger.info(f"{record.step * plan.batch:,} views: losses {features=:.3f} {boxes=:.3f} {ranking=:.3f}")
                recent.clear()
                state.save(checkpoint)
    kept = {name: each for name, each in state.averaged.state_dict().items() if not name.startswith("imitate.")}
    return {name.removeprefix("detector."): each for name, each in kept.items()}

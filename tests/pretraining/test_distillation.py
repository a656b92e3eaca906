import torch
from conftest import small_plan

from blemish.models.registry import ModelSpec, build, completed
from blemish.pretraining.distillation import Distillation


def test_a_student_is_drawn_to_the_teachers_detections(small):
    plan, _ = small_plan(small["detect"])
    torch.manual_seed(0)
    objective = Distillation(build(completed(ModelSpec("yolo-cbam-s", 2, (64, 64)))), (64, 64), plan, 2)
    taught = torch.cat((torch.rand(1, 16, 4) + 0.5, torch.rand(1, 16, 2) * 2 - 1), 2)
    own = torch.zeros_like(taught, requires_grad=True)
    optimiser = torch.optim.Adam([own], 0.03)
    for _ in range(250):
        optimiser.zero_grad()
        objective.gap(own, taught).backward()
        optimiser.step()
    assert (own - taught).abs().mean((0, 1)).max() < 0.05
    no_boxes = -torch.ones(1, 1, 5)
    assert objective.loss(torch.cat((own, taught), 2), no_boxes) < objective.loss(
        torch.cat((own, -taught), 2), no_boxes
    )

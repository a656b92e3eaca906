"""The default detector's loss: task-aligned assignment, with cross-entropy for scores and CIoU for boxes."""

import math

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou, complete_box_iou_loss

from blemish.models.base import cell_centres
from blemish.models.registry import ModelSpec, Options, build
from blemish.training.losses.aligned import aligned_loss, assign
from blemish.training.tasks.detect import padded_boxes

SIZE, STRIDES, CLASSES = (96, 64), (16, 8), 3
CELLS = cell_centres(SIZE, STRIDES)


@pytest.fixture(scope="module")
def network():
    return build(ModelSpec("yolo-cbam-s", CLASSES, SIZE, Options(strides=STRIDES, width=0.25)))


def random_case(seed, counts=(3, 0, 1)):
    rng = np.random.default_rng(seed)
    corners = [rng.uniform(0, (60, 35), (count, 2)) for count in counts]
    boxes = [np.column_stack((c, c + rng.uniform(2, 29, c.shape), rng.integers(CLASSES, size=len(c)))) for c in corners]
    raw = torch.from_numpy(rng.normal(0.3, 0.6, (len(counts), len(CELLS), 4 + CLASSES))).float()
    return raw, padded_boxes(boxes)


def plain_loss(network, raw, targets):
    """The same rules one box at a time, with torchvision's IoU and CIoU."""
    wanted, box_errors, shares = torch.zeros_like(raw[..., 4:]), 0.0, 0.0
    for image, (boxes, labels) in enumerate(zip(network.boxes(raw, SIZE), targets, strict=True)):
        labels, claims = labels[labels[:, 4] >= 0], {}
        for number, label in enumerate(labels):
            centre, half = (label[:2] + label[2:4]) / 2, (label[2:4] - label[:2]) / 2
            fit = box_iou(boxes, label[None, :4])[:, 0].clamp(min=1e-3)
            alignment = raw[image, :, 4 + int(label[4])].sigmoid() ** 0.5 * fit**4
            inside = [i for i, c in enumerate(CELLS) if ((c[:2] - centre).abs() <= half.clamp(min=c[2] / 2)).all()]
            for cell in sorted(inside, key=lambda i: -alignment[i])[:10]:
                claims[cell] = max(claims.get(cell, (0,)), (float(fit[cell]), -number, float(alignment[cell])))
        for number, label in enumerate(labels):
            own = {cell: claim for cell, claim in claims.items() if claim[1] == -number}
            for cell, (_, _, alignment) in own.items():
                share = alignment / max(claim[2] for claim in own.values())
                wanted[image, cell, int(label[4])] = share * max(claim[0] for claim in own.values())
                box_errors += share * complete_box_iou_loss(boxes[cell], label[:4])
                shares += share
    scores = raw[..., 4:].sigmoid()
    cross_entropy = -(wanted * scores.log() + (1 - wanted) * (1 - scores).log()).sum()
    return cross_entropy / max(4, wanted.sum()) + 2 * box_errors / max(1, shares)


@pytest.mark.parametrize("seed", range(5))
def test_the_loss_equals_a_plain_loop_over_boxes(network, seed):
    raw, targets = random_case(seed)
    raw[..., :4] = raw[..., :4].clamp(min=-0.5)  # torchvision takes no box whose corners have crossed
    assert aligned_loss(network, raw, targets, SIZE) == pytest.approx(
        float(plain_loss(network, raw, targets)), rel=1e-4
    )


@pytest.mark.parametrize("seed", range(3))
def test_padding_and_the_order_of_boxes_change_nothing(network, seed):
    raw, targets = random_case(seed)
    shuffled = torch.cat((torch.full((3, 2, 5), -1.0), targets.flip(1)), 1)
    assert aligned_loss(network, raw, shuffled, SIZE) == pytest.approx(float(aligned_loss(network, raw, targets, SIZE)))


def test_good_images_push_every_score_down_and_leave_boxes_alone(network):
    raw, targets = random_case(0, (0, 0))
    aligned_loss(network, raw.requires_grad_(), targets, SIZE).backward()
    assert (raw.grad[..., 4:] > 0).all() and not raw.grad[..., :4].any()


@pytest.mark.parametrize("box", [(17, 17, 19, 19), (0, 30, 96, 31), (94, 62, 96, 64)])
def test_a_pinhole_or_hairline_between_cell_centres_is_still_learned(network, box):
    raw, _ = random_case(0, (1,))
    _, share, _ = assign(network.boxes(raw, SIZE), raw[..., 4:].sigmoid(), CELLS, torch.tensor([[(*box, 1.0)]]))
    assert share.max() == 1 and 1 <= (share > 0).sum() <= 10


@pytest.mark.parametrize("value", [-40.0, 40.0])
def test_wild_outputs_give_a_finite_loss_and_gradient(network, value):
    raw, targets = random_case(1)
    raw = torch.full_like(raw, value).requires_grad_()
    (loss := aligned_loss(network, raw, targets, SIZE)).backward()
    assert math.isfinite(loss.item()) and raw.grad.isfinite().all()


def test_descending_the_loss_finds_each_box_and_its_class(network):
    targets = torch.tensor([[(8, 8, 40, 30, 0), (50, 20, 90, 24, 2), (60, 40, 66, 46, 1.0)]])
    raw = torch.zeros(1, len(CELLS), 4 + CLASSES, requires_grad=True)
    optimiser = torch.optim.Adam([raw], 0.1)
    for step in range(150):
        optimiser.param_groups[0]["lr"] = 0.1 * (1 - step / 150)
        optimiser.zero_grad()
        aligned_loss(network, raw, targets, SIZE).backward()
        optimiser.step()
    boxes, scores = network.boxes(raw, SIZE)[0].detach(), raw[0, :, 4:].detach().sigmoid()
    for *corners, label in targets[0].tolist():
        assert box_iou(boxes[scores[:, int(label)].argmax(), None], torch.tensor([corners])) > 0.85
        assert scores[:, int(label)].max() > 0.7

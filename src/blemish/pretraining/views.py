"""Random views of the pool's pictures, made on the device, since a CPU could not keep up with a GPU.

Places run from -1 to 1 across a picture or a view. A view shows, at place p, the picture's place `linear @ p + offset`.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from blemish.pretraining.pool import CHANGE_STRIDE, SIDE, Pool
from blemish.pretraining.teacher import CELL

_MOST_TURN = 0.5
"""How far a reference may be turned against its view, in radians."""
_OWN_PLACE = 2.5
"""A texture's cell may not be matched within this many cells of its own place: no two real parts share their grain."""


class ViewBatch(NamedTuple):
    """2 * B views with boxes, then B views with any defects, then for each of those a reference without them."""

    images: Tensor
    """All the views, (4 * B, 3, side, side), from 0 to 255."""
    features: Tensor
    """The teacher's features of all but the references, (3 * B, components, rows, columns)."""
    boxes: Tensor
    """The first views' corners in pixels and classes, (2 * B, most boxes, 5), padded with -1."""
    defective: Tensor
    """Which cells of the next B views plainly show a defect, (B, cells)."""
    sound: Tensor
    """Which of those cells show no defect, and have their like in the reference, (B, cells)."""
    barred: Tensor
    """Which of the reference's cells each of those cells may not be matched with, (B, cells, cells)."""


class Views:
    """Makes batches of square views, `side` pixels wide, from PyTorch's random numbers."""

    def __init__(self, pool: Pool, teacher_maps: Tensor, side: int) -> None:
        self._pool, self._maps, self._side, self._device = pool, teacher_maps, side, pool.clean.device
        self._kinds = [kind.nonzero()[:, 0] for kind in (pool.is_boxed, ~pool.is_boxed)]

    def batch(self, count: int) -> ViewBatch:
        """Return a batch of 4 * `count` views."""
        pool, side, first, total = self._pool, self._side, 2 * count, 3 * count
        boxed, paired = (
            kind[torch.randint(len(kind), (wanted,), device=self._device)]
            for kind, wanted in zip(self._kinds, (first, count), strict=True)
        )
        chosen = torch.cat((boxed, paired))
        extent = self._uniform(-0.35, 0.3, total, 1) + self._uniform(-0.07, 0.07, total, 2)
        extent = (extent.exp() * side / SIDE).clamp(max=1)
        quarters = _rotation(torch.randint(4, (total,), device=self._device) * math.pi / 2)
        linear = (extent * self._uniform(-1, 1, total, 2).sign())[..., None] * quarters
        offset = self._uniform(-1, 1, total, 2, 1) * (1 - extent[..., None])
        own = torch.cat((linear, offset), 2)

        turn = _rotation(self._uniform(-_MOST_TURN, _MOST_TURN, count)) * self._uniform(0.94, 1.06, count, 1, 2)
        shift = self._uniform(-0.15, 0.15, count, 2, 1)
        moved = torch.cat((linear[first:] @ turn, linear[first:] @ shift + offset[first:]), 2)
        wobble = self._noise(count, 2, side // 24, side).permute(0, 2, 3, 1) * self._uniform(
            0, 3 / SIDE, count, 1, 1, 1
        )
        # Marks that both views share are no defects, so that looking like a defect is not enough.
        is_shared = self._chance(0.15, count, 1, 1, 1)
        references = pool.marked.index_select(0, paired).where(is_shared, pool.clean.index_select(0, paired))
        places = torch.cat((_places(own, side), _places(moved, side) + wobble))
        images = self._photographed(
            _sampled(torch.cat((pool.marked.index_select(0, chosen), references)), places), count
        )

        change = _sampled(pool.change[paired] * ~is_shared, _places(own[first:], side // CHANGE_STRIDE))
        fine = CELL // CHANGE_STRIDE
        defective = (functional.max_pool2d(change, fine) > 8) & (functional.avg_pool2d(change, fine) > 2)
        near = functional.max_pool2d(change, fine + 6, fine, 3) > 2
        centres = _places(torch.eye(2, 3, device=self._device)[None], side // CELL).flatten(0, 2)
        in_reference = (centres - shift.mT) @ _inverse(turn).mT
        is_texture = (pool.is_texture[paired] | self._chance(0.15, count))[:, None] & ~is_shared[..., 0, 0]
        is_own_place = (in_reference[:, :, None] - centres).norm(dim=3) < _OWN_PLACE * 2 * CELL / side
        return ViewBatch(
            images,
            _sampled(self._maps.index_select(0, chosen).permute(0, 2, 3, 1), _places(own, side // CELL)),
            self._boxes_in_view(pool.boxes[boxed], linear[:first], offset[:first]),
            defective.flatten(1),
            ~near.flatten(1) & (is_texture | (in_reference.abs().amax(2) < 1 - CELL / side)),
            is_texture[..., None] & is_own_place,
        )

    def _boxes_in_view(self, boxes: Tensor, linear: Tensor, offset: Tensor) -> Tensor:
        """Move the pictures' boxes, (B, M, 5), into upright views, and blank those that hardly show."""
        corners = boxes[..., :4].reshape(len(boxes), -1, 2) * (2 / SIDE) - 1
        ends = ((corners - offset.mT) @ _inverse(linear).mT).unflatten(1, (-1, 2))
        whole = (torch.cat((ends.amin(2), ends.amax(2)), 2) + 1) * (self._side / 2)
        seen = whole.clamp(0, self._side)
        shows = (seen[..., 2:] - seen[..., :2] > (0.4 * (whole[..., 2:] - whole[..., :2])).clamp(max=16)).all(2)
        return torch.cat((seen, boxes[..., 4:]), 2).where((shows & (boxes[..., 4] >= 0))[..., None], -1)

    def _photographed(self, views: Tensor, count: int) -> Tensor:
        """Change the views' colour, light, grain and noise. A view and its reference get about the same."""

        def paired(values: Tensor) -> Tensor:
            return torch.cat((values, values[-count:]))

        shape = (3 * count, 1, 1, 1)
        saturation = paired(self._uniform(0.5, 1.3, *shape) * self._chance(0.65, *shape))
        tint = 1 + saturation * paired(self._uniform(-0.1, 0.1, 3 * count, 3, 1, 1))
        exposure = paired(self._uniform(-0.7, 0.25, *shape)) + self._uniform(-0.15, 0.15, 4 * count, 1, 1, 1)
        haze, grain, sensor = (paired(self._uniform(0, 1, *shape) ** 3) for _ in range(3))
        coarse = self._side // 3
        light = exposure + 0.05 * self._noise(4 * count, 1, 3, coarse)
        light = functional.interpolate(
            (light + 0.06 * grain * torch.randn_like(light)).exp(), self._side, mode="bilinear"
        )
        grey = (views[:, :1] + views[:, 1:2] + views[:, 2:]) / 3
        noise = 12 * sensor * (torch.rand_like(grey) - 0.5)
        views = grey.lerp(views, saturation).mul_((1 - 0.3 * haze) * tint).mul_(light).add_(noise + 40 * haze)
        return views.clamp_(0, 255).contiguous(memory_format=torch.channels_last)

    def _uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(shape, device=self._device).uniform_(low, high)

    def _chance(self, share: float, *shape: int) -> Tensor:
        return self._uniform(0, 1, *shape) < share

    def _noise(self, count: int, channels: int, knots: int, side: int) -> Tensor:
        coarse = torch.randn(count, channels, knots, knots, device=self._device)
        return functional.interpolate(coarse, side, mode="bilinear")


def _rotation(angles: Tensor) -> Tensor:
    return torch.stack((angles.cos(), -angles.sin(), angles.sin(), angles.cos()), 1).view(-1, 2, 2)


def _inverse(linear: Tensor) -> Tensor:
    """Invert (B, 2, 2) matrices, without the check for singular ones, for which the CPU would wait."""
    inverse: Tensor = torch.linalg.inv_ex(linear).inverse
    return inverse


def _places(transforms: Tensor, side: int) -> Tensor:
    """Return where (B, 2, 3) transforms take each pixel of a view, (B, side, side, 2). `affine_grid` is slower."""
    steps = (torch.arange(side, device=transforms.device) + 0.5) * (2 / side) - 1
    across, down, offset = transforms[:, None, None].unbind(4)
    return (steps[:, None] * across + offset) + steps[:, None, None] * down


def _sampled(pictures: Tensor, places: Tensor) -> Tensor:
    """Read (B, H, W, C) pictures at `places`, as (B, C, side, side)."""
    pictures = pictures.permute(0, 3, 1, 2).float()
    return functional.grid_sample(pictures, places, padding_mode="reflection", align_corners=False)

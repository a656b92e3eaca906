"""Load Darknet `.weights` files: a header, then bare float32 values for each convolution in order."""

from collections.abc import Iterator
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from blemish.core.errors import BlemishError
from blemish.models.base import ConvNorm
from blemish.models.cbam import CBAM
from blemish.models.yolov4 import ANCHORS_PER_CELL, YOLOv4


def load_darknet(network: YOLOv4, path: Path) -> None:
    """Load a whole detector, or the first layers of one (`yolov4.conv.137`), into `network`.

    Attention modules stay as they are, and so do the output layers if the file has another number of classes. Raises
    `BlemishError` if the file does not fit the network.
    """
    words = np.fromfile(path, "<i4")
    has_long_count = len(words) >= 2 and 10 * int(words[0]) + int(words[1]) >= 2
    values = torch.from_numpy(words[5 if has_long_count else 4 :].view("<f4"))
    layers = list(_layers(network))
    sizes = [sum(tensor.numel() for tensor in tensors) for tensors in layers]
    # An output layer has a bias and a kernel only. Each class adds three filters to it.
    per_class = [ANCHORS_PER_CELL * (tensors[1].shape[1] + 1) if len(tensors) == 2 else 0 for tensors in layers]
    extra_classes, left_over = divmod(len(values) - sum(sizes), sum(per_class))
    class_count = network.head_8.output.out_channels // ANCHORS_PER_CELL - 5
    if left_over or class_count + extra_classes < 1:
        extra_classes = 0
    ends = np.cumsum([size + extra_classes * step for size, step in zip(sizes, per_class, strict=True)]).tolist()
    if len(values) not in ends or path.stat().st_size % 4:
        raise BlemishError(f"{path} does not hold Darknet weights for YOLOv4 at this width, or is cut short.")
    with torch.no_grad():
        for tensors, size, step, end in zip(layers, sizes, per_class, ends, strict=True):
            if end <= len(values) and not (step and extra_classes):
                chunks = values[end - size : end].split([tensor.numel() for tensor in tensors])
                for tensor, chunk in zip(tensors, chunks, strict=True):
                    tensor.copy_(chunk.view(tensor.shape))


def _layers(module: nn.Module) -> Iterator[list[Tensor]]:
    """Yield each convolution's tensors in the order that Darknet stores them, skipping attention modules."""
    if isinstance(module, ConvNorm):
        norm = module.bn
        yield cast(list[Tensor], [norm.bias, norm.weight, norm.running_mean, norm.running_var, module.conv.weight])
    elif isinstance(module, nn.Conv2d):
        yield [cast(Tensor, module.bias), module.weight]
    elif not isinstance(module, CBAM):
        for child in module.children():
            yield from _layers(child)

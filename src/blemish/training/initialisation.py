"""The weights that training starts from: an earlier run's, a Darknet file's or timm's."""

from collections.abc import Sequence
from operator import mod
from pathlib import Path

import torch

from blemish.core.errors import BlemishError
from blemish.data.classes import named
from blemish.inference.model_file import SHIPPED_WEIGHTS, WEIGHTS_FILE
from blemish.models.base import Detector, Network
from blemish.models.darknet import load_darknet
from blemish.models.yolov4 import ANCHORS_PER_CELL, YOLOv4
from blemish.training.stored_model import StoredModel, load_run
from blemish.training.weights import RunMetadata, Weights, is_model_file, load_weights, read_state

BASE_FILE = SHIPPED_WEIGHTS / "base.safetensors"
ANY_DEFECT = "any defect"
"""The last of the base weights' classes, which takes in all the others."""

_LEAST_SHARE_TAKEN = 0.25


def earlier_run(start: str | None, model: str | None = None) -> Weights | None:
    """Load the run or model file to start from. Weights from elsewhere say nothing of their network, and give None.

    If `model` is a model file, the targets and rules are its own.
    """
    if start is None:
        return None
    path = Path(start)
    if is_model_file(path):
        stored = StoredModel.read(path)
        weights = stored.applied_to(stored.trainable_weights())
    elif path.is_file() and path.name != WEIGHTS_FILE:
        return None
    else:
        weights = load_run(path)
    return StoredModel.read(model).applied_to(weights) if model and is_model_file(model) else weights


def load_base(network: Network, classes: Sequence[str], good: str | None, file: Path = BASE_FILE) -> RunMetadata:
    """Load base weights into a compact network, and return their metadata.

    Where a class's output tells a defect from sound surface, it starts from the base's output for any defect.
    """
    base = load_weights(file)
    with torch.no_grad():
        for layer in network.class_layers if good or isinstance(network, Detector) else ():
            for name, tensor in network.get_submodule(layer).named_parameters():
                if (source := base.tensors.get(f"{layer}.{name}")) is not None:
                    tensor.copy_(source[-1])
    load_start(network, classes, file, base)
    return base.metadata


def load_start(network: Network, classes: Sequence[str], start: Path, earlier: Weights | None) -> None:
    """Load every layer that fits by name and shape. Output layers are loaded class by class, by the classes' names."""
    if earlier is None and start.suffix.lower() != ".safetensors":
        if not isinstance(network, YOLOv4):
            raise BlemishError(f"{start} can only be read as Darknet weights, which need a YOLOv4 --model.")
        load_darknet(network, start)
        return
    offered = earlier.tensors if earlier else read_state(start)[0]
    own = network.state_dict()
    if earlier is None:  # a baseline keeps its library's network under `body`
        offered = {name if name in own else f"body.{name}": tensor for name, tensor in offered.items()}
    taken = 0
    with torch.no_grad():
        for name, tensor in own.items():
            source = offered.get(name)
            if source is not None and isinstance(network, YOLOv4):
                source = _widened(source, tensor.shape, name.rpartition(".")[0] in network.class_layers)
            if source is None or source.shape[1:] != tensor.shape[1:]:
                continue
            if name.rpartition(".")[0] in network.class_layers:
                if earlier is not None:
                    _take_classes(tensor, source, classes, earlier.metadata.card.classes, isinstance(network, YOLOv4))
            elif source.shape == tensor.shape:
                tensor.copy_(source)
                taken += tensor.numel()
    if taken < _LEAST_SHARE_TAKEN * sum(tensor.numel() for tensor in own.values()):
        raise BlemishError(f"The weights in {start} belong to another network. Name that one with --model.")


def _widened(source: torch.Tensor, shape: torch.Size, keeps_outputs: bool) -> torch.Tensor:
    """Repeat a narrower YOLOv4's channels to fill `shape`, so that the wide one starts by computing the same (Net2Net).

    The copies of an input share its weight at random, or they would stay alike for ever. Other tensors are unchanged.
    """
    wanted = (len(source), *shape[1:]) if keeps_outputs else tuple(shape)
    if wanted == source.shape or wanted[2:] != source.shape[2:] or any(map(mod, wanted, source.shape)):
        return source
    source = source.float().repeat_interleave(wanted[0] // len(source), 0)
    if source.ndim == 1:
        return source
    shares = torch.randn(*source.shape[:2], wanted[1] // source.shape[1], *source.shape[2:]).softmax(2)
    return (source.unsqueeze(2) * shares).flatten(1, 2)


def _take_classes(
    own: torch.Tensor, source: torch.Tensor, classes: Sequence[str], known: Sequence[str], anchored: bool
) -> None:
    """Copy the output filters of the classes that both networks have.

    YOLOv4's filters come anchor by anchor, each with five for the box ahead of its classes.
    """
    blocks, shared = (ANCHORS_PER_CELL, 5) if anchored else (1, 0)
    own, source = own.view(blocks, shared + len(classes), -1), source.view(blocks, shared + len(known), -1)
    own[:, :shared] = source[:, :shared]
    for index, name in enumerate(classes):
        if (match := named(name, known)) is not None:
            own[:, shared + index] = source[:, shared + known.index(match)]

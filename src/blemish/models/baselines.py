"""Classifiers from timm and torchvision behind the common interface, and their published weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch import Tensor, nn

from blemish.core.errors import BlemishError
from blemish.models.base import Network, Normalise
from blemish.models.repvgg import scale_channels


class Baseline(Network):
    """A library's classifier as a `Network`, for images of `size` (width, height)."""

    is_static = False  # some of timm's are not

    def __init__(
        self, body: nn.Module, normalise: Normalise, class_layers: tuple[str, ...], size: tuple[int, int]
    ) -> None:
        super().__init__()
        self.normalise, self.body = normalise, body
        self.class_layers = tuple(f"body.{name}" for name in class_layers)
        self._size = size
        strided = [m for m in body.modules() if isinstance(m, nn.Conv2d) and m.stride[0] > 1]
        self.cells_start_at_corner = bool(strided) and all(m.padding[0] == m.kernel_size[0] // 2 for m in strided)

    def forward(self, images: Tensor) -> Tensor:
        return cast(Tensor, self.body(self.normalise(images)))

    def explained_layers(self) -> dict[str, nn.Module]:
        """Return the last layer whose output has each of the strides 8, 16 and 32, found by a trial run."""
        layers: dict[str, nn.Module] = {}

        def record(module: nn.Module, _inputs: object, output: object) -> None:
            for stride in (8, 16, 32):
                if isinstance(output, Tensor) and output.shape[2:] == (
                    self._size[1] // stride,
                    self._size[0] // stride,
                ):
                    layers[f"stride {stride}"] = module

        hooks = [module.register_forward_hook(record) for module in self.body.modules()]
        with torch.no_grad():
            self(torch.zeros(1, 3, self._size[1], self._size[0]))
        for hook in hooks:
            hook.remove()
        if not layers:
            raise BlemishError("Grad-CAM needs a convolutional network, and this one has no feature maps to weigh.")
        return layers


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    """Turn any failure to fetch a network's weights into a `BlemishError`."""
    try:
        yield
    except Exception as error:  # hubs and their HTTP clients raise a wide and changing range of errors
        raise BlemishError(
            f"The pretrained weights of {name} could not be fetched ({type(error).__name__}). "
            "Connect to the internet, or pass --no-pretrained to start from random weights."
        ) from error


def timm_baseline(name: str, class_count: int, size: tuple[int, int], pretrained: bool, **changes: Any) -> Baseline:
    """Build a timm classifier by name, passing `changes` to `timm.create_model`."""
    import timm

    if not timm.is_model(name):
        raise BlemishError(f"timm has no model named {name!r}. `timm.list_models()` gives the names.")

    def create(with_weights: bool) -> Any:
        settings = timm.get_pretrained_cfg(name)
        sized: dict[str, Any] = {"img_size": size[::-1]} if settings and settings.fixed_input_size else {}
        return timm.create_model(name, pretrained=with_weights, num_classes=class_count, **sized, **changes)

    if pretrained:
        with _downloading(name):
            body = create(with_weights=True)
    else:
        body = create(with_weights=False)
    settings = body.pretrained_cfg
    heads = settings["classifier"]
    normalise = Normalise(settings["mean"], settings["std"])
    return Baseline(body, normalise, (heads,) if isinstance(heads, str) else tuple(heads), size)


def timm_weights(name: str) -> dict[str, Tensor]:
    """Return the state dict of a pretrained timm model, downloading it if needed."""
    import timm

    with _downloading(name):
        return timm.create_model(name, pretrained=True).state_dict()


def resnet(name: str, class_count: int, size: tuple[int, int], pretrained: bool, width: float) -> Baseline:
    """Build one of timm's ResNets, with its channels multiplied by `width`."""
    channels = tuple(scale_channels(full, width) for full in (64, 128, 256, 512))
    return timm_baseline(name, class_count, size, pretrained, channels=channels)


def vgg(name: str, class_count: int, size: tuple[int, int], pretrained: bool, width: float) -> Baseline:
    """Build `vgg16` or `vgg19`, with its channels multiplied by `width`.

    The first dense layer is sized for the input, so at full width and 224 px this is the original network.
    """
    from torchvision.models import vgg as library

    layout = library.cfgs[{"vgg16": "D", "vgg19": "E"}[name]]
    body = library.VGG(
        library.make_layers([c if c == "M" else scale_channels(c, width) for c in layout]), init_weights=False
    )
    hidden, cells = scale_channels(4096, width), (size[0] // 32) * (size[1] // 32)
    body.avgpool = nn.Identity()
    for place, sides in {
        0: (scale_channels(512, width) * cells, hidden),
        3: (hidden, hidden),
        6: (hidden, class_count),
    }.items():
        body.classifier[place] = nn.Linear(*sides)
    for layer in body.features:
        if isinstance(layer, nn.Conv2d):  # without batch norm, PyTorch's default scale would fade to nothing
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(cast(Tensor, layer.bias))
    return _from_torchvision(name, body, "classifier.6", size, pretrained)


def shufflenet(name: str, class_count: int, size: tuple[int, int], pretrained: bool, width: float) -> Baseline:
    """Build ShuffleNet V2, with the channels of its 1.0x form multiplied by `width`."""
    from torchvision.models import ShuffleNetV2

    channels = [24, *(2 * max(4, round(full * width / 2)) for full in (116, 232, 464, 1024))]
    return _from_torchvision(name, ShuffleNetV2([4, 8, 4], channels, class_count), "fc", size, pretrained)


def _from_torchvision(name: str, body: nn.Module, head: str, size: tuple[int, int], pretrained: bool) -> Baseline:
    """Wrap a torchvision network. If `pretrained`, load the published weights that fit, except the head's."""
    from torchvision.models import get_model_weights

    if pretrained:
        with _downloading(name):
            weights = get_model_weights(name).DEFAULT.get_state_dict(check_hash=True)
        own = body.state_dict()
        fitting = {k: v for k, v in weights.items() if v.shape == own[k].shape and not k.startswith(f"{head}.")}
        body.load_state_dict(fitting, strict=False)
    return Baseline(body, Normalise(), (head,), size)

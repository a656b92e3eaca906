"""Every network by name. A variant is a row here; a `ModelSpec` is all that it takes to build one again."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from blemish.core.arrays import Size
from blemish.core.errors import BlemishError
from blemish.core.results import TaskName
from blemish.models import baselines, yolov4
from blemish.models.anomaly import CELL, CompactAnomaly
from blemish.models.base import Network
from blemish.models.cbam import CBAM, Attention, no_attention, with_own_random_stream
from blemish.models.compact import CompactClassifier, CompactDetector, CompactShape
from blemish.models.repvgg import FAMILY, RepVGG
from blemish.models.segmenter import CompactSegmenter

_Positive = Annotated[float, msgspec.Meta(gt=0)]


class Options(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Changes to a named network. A field that is None keeps the network's own value."""

    width: Annotated[float, msgspec.Meta(gt=0, le=4)] | None = None
    """The factor on every layer's channels."""
    cbam_stages: tuple[Annotated[int, msgspec.Meta(ge=1, le=5)], ...] | None = None
    """RepVGG stages that CBAM follows; 1 is the stem."""
    cbam_in_blocks: bool | None = None
    cbam_places: tuple[yolov4.Place, ...] | None = None
    cbam_reduction: Annotated[int, msgspec.Meta(ge=1)] | None = None
    cbam_start: Literal["open", "usual"] | None = None
    """Whether a new CBAM lets nearly everything through, or has the usual random weights and gates near 0.5."""
    two_sigmoids: bool | None = None
    strides: Annotated[tuple[int, ...], msgspec.Meta(min_length=1)] | None = None
    """The strides of a compact network's heads, from 4, 8, 16 and 32."""
    anchors: Annotated[tuple[tuple[_Positive, _Positive], ...], msgspec.Meta(min_length=9, max_length=9)] | None = None
    centre_scales: tuple[_Positive, _Positive, _Positive] | None = None

    def given(self) -> dict[str, Any]:
        """Return the options that are set, by name."""
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value is not None}

    def over(self, base: "Options") -> "Options":
        """Return these options, with those that are not set taken from `base`."""
        return Options(**(base.given() | self.given()))

    @property
    def attention(self) -> Attention:
        """The factory of CBAM modules with these options."""
        reduction, starts_open = self.cbam_reduction or 16, self.cbam_start != "usual"
        return partial(CBAM, reduction=reduction, two_sigmoids=bool(self.two_sigmoids), starts_open=starts_open)


class ModelSpec(msgspec.Struct, frozen=True):
    """All that it takes to build a network again."""

    name: str
    class_count: int
    input_size: Size
    options: Options = msgspec.field(default_factory=Options)
    good_index: int | None = None


@dataclass(frozen=True)
class ModelEntry:
    """One row of the registry: how to build a named network, and what training must know about it."""

    task: TaskName
    side: int
    """The side of its usual square input, in pixels."""
    build: Callable[[ModelSpec, bool], Network]
    """Builds the network from a completed spec. The flag asks for published weights."""
    options: Options = field(default_factory=Options)
    """Every option that it takes, with its default."""
    has_pretrained: bool = False
    is_compact: bool = False
    """Whether training picks its input size from the data, and starts it from the base weights."""
    takes_muon: bool = True
    """Whether Muon suits it, which takes convolutions that a batch norm follows."""
    surely_exports: bool = True
    """False for a network whose export has to be tried before training."""


def _compact_shape(spec: ModelSpec) -> CompactShape:
    o = spec.options
    places, strides = set(o.cbam_places or ()), set(o.strides or ())
    if places - {"h1", "h2"} or strides - {4, 8, 16, 32}:
        raise BlemishError(f"{spec.name} takes the CBAM places h1 and h2, and strides from 4, 8, 16 and 32.")
    return CompactShape(o.width or 1, strides, o.attention, places, o.cbam_stages or ())


def _compact_classifier(spec: ModelSpec, _pretrained: bool) -> Network:
    return _seeded_as_default(spec, lambda shape: CompactClassifier(spec.class_count, shape, spec.good_index))


def _compact_detector(spec: ModelSpec, _pretrained: bool) -> Network:
    return _seeded_as_default(spec, partial(CompactDetector, spec.class_count))


def _seeded_as_default(spec: ModelSpec, make: Callable[[CompactShape], Network]) -> Network:
    """Build a compact network whose layers outside CBAM start as they would with its default CBAM options."""
    defaults = {name: value for name, value in entry(spec.name).options.given().items() if name.startswith("cbam_")}
    plain = msgspec.structs.replace(spec, options=Options(**defaults).over(spec.options))
    if plain == spec:
        return make(_compact_shape(spec))
    source, network = make(_compact_shape(plain)), make(_compact_shape(spec))
    gates = tuple(f"{name}." for name, module in source.named_modules() if isinstance(module, CBAM))
    network.load_state_dict({k: v for k, v in source.state_dict().items() if not k.startswith(gates)}, strict=False)
    return network


def _compact_anomaly(spec: ModelSpec, _pretrained: bool) -> Network:
    if spec.options.strides != (CELL,):
        raise BlemishError(f"{spec.name} has one head, at stride {CELL}. Remove the setting `strides`.")
    return CompactAnomaly(spec.class_count, _compact_shape(spec))


def _compact_segmenter(spec: ModelSpec, _pretrained: bool) -> Network:
    return _seeded_as_default(spec, lambda shape: CompactSegmenter(spec.class_count, replace(shape, strides=(4,))))


def _repvgg(variant: str, spec: ModelSpec, pretrained: bool) -> Network:
    o, attention = spec.options, with_own_random_stream(spec.options.attention)
    network = RepVGG(
        FAMILY[variant],
        spec.class_count,
        width=o.width or 1,
        attention=attention,
        attended_stages=o.cbam_stages or (),
        block_attention=attention if o.cbam_in_blocks else no_attention,
    )
    if pretrained:
        weights = baselines.timm_weights(f"repvgg_{variant}")
        network.load_state_dict(
            {key: value for key, value in weights.items() if not key.startswith("head.")}, strict=False
        )
    return network


def _yolov4(spec: ModelSpec, _pretrained: bool) -> Network:
    o = spec.options
    return yolov4.YOLOv4(
        spec.class_count,
        width=o.width or 1,
        attention=with_own_random_stream(o.attention),
        places=o.cbam_places or (),
        anchors=o.anchors or yolov4.COCO_ANCHORS,
        centre_scales=o.centre_scales or yolov4.DARKNET_CENTRE_SCALES,
    )


def _baseline(source: Callable[[str, int, Size, bool, float], Network], name: str) -> ModelEntry:
    def build(spec: ModelSpec, pretrained: bool) -> Network:
        return source(name, spec.class_count, spec.input_size, pretrained, spec.options.width or 1)

    return ModelEntry(
        "classify", 224, build, Options(width=1.0), has_pretrained=True, takes_muon=source is not baselines.vgg
    )


def _timm(spec: ModelSpec, pretrained: bool) -> Network:
    return baselines.timm_baseline(spec.name.removeprefix("timm:"), spec.class_count, spec.input_size, pretrained)


def _options(**own: Any) -> Options:
    return Options(**{"width": 1.0, "cbam_reduction": 16, "cbam_start": "open", "two_sigmoids": False, **own})


def _compact_entry(task: TaskName, side: int, build: Callable[[ModelSpec, bool], Network]) -> ModelEntry:
    options = _options(cbam_places=("h1", "h2"), cbam_stages=(), strides=(16,), cbam_reduction=8)
    return ModelEntry(task, side, build, options, is_compact=True)


def _repvgg_entry(variant: str, stages: tuple[int, ...] = ()) -> ModelEntry:
    options = _options(cbam_stages=stages, cbam_in_blocks=False)
    return ModelEntry(
        "classify", 224, partial(_repvgg, variant), options, has_pretrained=variant not in ("b1g2", "b2g2", "b3g2")
    )


def _yolov4_entry(*places: yolov4.Place) -> ModelEntry:
    options = _options(cbam_places=places, anchors=yolov4.COCO_ANCHORS, centre_scales=yolov4.DARKNET_CENTRE_SCALES)
    return ModelEntry("detect", 416, _yolov4, options)


REGISTRY: dict[str, ModelEntry] = {
    "repvgg-cbam-s": _compact_entry("classify", 224, _compact_classifier),
    "yolo-cbam-s": _compact_entry("detect", 320, _compact_detector),
    "repvgg-bank-s": _compact_entry("anomaly", 448, _compact_anomaly),
    "repvgg-mask-s": ModelEntry("segment", 512, _compact_segmenter, _options(cbam_stages=()), is_compact=True),
    **{f"repvgg-{variant}": _repvgg_entry(variant) for variant in FAMILY},
    "repvgg-b3g4-cbam": _repvgg_entry("b3g4", (1, 2, 3, 4)),
    "vgg16": _baseline(baselines.vgg, "vgg16"),
    "vgg19": _baseline(baselines.vgg, "vgg19"),
    "resnet34": _baseline(baselines.resnet, "resnet34.a1_in1k"),
    "resnet50": _baseline(baselines.resnet, "resnet50.a1_in1k"),
    "shufflenet-v2": _baseline(baselines.shufflenet, "shufflenet_v2_x1_0"),
    "yolov4": _yolov4_entry(),
    "yolov4-b1": _yolov4_entry("b1"),
    "yolov4-b2": _yolov4_entry("b2"),
    "yolov4-n1": _yolov4_entry("n1"),
    "yolov4-n2": _yolov4_entry("n2"),
    "yolov4-h1": _yolov4_entry("h1"),
    "yolov4-h2": _yolov4_entry("h2"),
    "yolov4-1": _yolov4_entry("n2", "h1"),
    "yolov4-2": _yolov4_entry("n2", "h2"),
    "yolov4-3": _yolov4_entry("h1", "h2"),
    "yolov4-4": _yolov4_entry("n2", "h1", "h2"),
}


def is_network_name(name: str) -> bool:
    """Return whether a name is in the registry or begins with `timm:`."""
    return name in REGISTRY or name.startswith("timm:")


def entry(name: str) -> ModelEntry:
    """Return a network's entry, or raise a `BlemishError` that suggests the nearest name."""
    if name.startswith("timm:"):
        return ModelEntry("classify", 224, _timm, has_pretrained=True, takes_muon=False, surely_exports=False)
    if name not in REGISTRY:
        close = difflib.get_close_matches(name.lower(), REGISTRY, 1)
        hint = f"Did you mean {close[0]}?" if close else "`blemish models` lists the networks."
        raise BlemishError(f"{name!r} is neither a network's name nor a run folder. {hint}")
    return REGISTRY[name]


def completed(spec: ModelSpec) -> ModelSpec:
    """Return the spec with every option filled in, so that it means the same network if the defaults change."""
    own = entry(spec.name).options
    if foreign := spec.options.given().keys() - own.given().keys():
        takes = ", ".join(own.given()) or "none"
        raise BlemishError(f"{spec.name} has no option {min(foreign)}. Its options are: {takes}.")
    return msgspec.structs.replace(spec, options=spec.options.over(own))


def build(spec: ModelSpec, pretrained: bool = False) -> Network:
    """Build the network that a spec describes. `pretrained` loads its published weights, if it has any."""
    return entry(spec.name).build(completed(spec), pretrained)


def describe(spec: ModelSpec) -> dict[str, Any]:
    """Count a network's parameters, unfused and fused, and the fused network's multiply-accumulates for one image."""

    def parameters(module: nn.Module) -> int:
        return sum(parameter.numel() for parameter in module.parameters())

    network = build(spec)
    fused = network.fused()
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        fused(torch.zeros(1, 3, spec.input_size[1], spec.input_size[0]))
    return {
        "name": spec.name,
        "task": entry(spec.name).task,
        "input_size": list(spec.input_size),
        "parameters": parameters(network),
        "fused_parameters": parameters(fused),
        "macs": counter.get_total_flops() // 2,
    }

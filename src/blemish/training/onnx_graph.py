"""A trained network as an ONNX graph, in float or INT8."""

import io
import logging
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path

import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn

from blemish.core.arrays import Pixels, Size
from blemish.networks.base import Network

INPUT_NAME = "image"

_OPSET = 17
_FEWEST_INT8_CHANNELS = 8


class Deployed(nn.Module):
    """(1, H, W, 3) uint8 RGB to the model file's outputs."""

    def __init__(self, network: Network, size: Size) -> None:
        super().__init__()
        self.network, self.size = network, size

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return self.network.decode(self.network(image.permute(0, 3, 1, 2).float()), self.size)


def float_graph(network: Network, size: Size) -> bytes:
    out, example = io.BytesIO(), torch.zeros(1, size[1], size[0], 3, dtype=torch.uint8)
    with warnings.catch_warnings():
        # Tracing takes a fraction of a second, where the torch.export route takes several. It warns that it is the
        # older way and that it fixes sizes, as it should here; the result is checked against the network.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Deployed(network.fused(), size).eval(),
            (example,),
            out,  # type: ignore[arg-type]
            input_names=[INPUT_NAME],
            output_names=list(network.output_names),
            opset_version=_OPSET,
            dynamo=False,
        )
    return out.getvalue()


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Iterable[Pixels]) -> None:
        self._feeds = ({INPUT_NAME: pixels[None]} for pixels in images)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._feeds, None)


def int8_graph(graph: bytes, images: Iterable[Pixels]) -> bytes | None:
    """Standard QDQ ONNX, or None if no layer would gain."""
    model = onnx.load_from_string(graph)
    if not (layers := _inner_convolutions(model)):
        return None
    logging.disable(logging.WARNING)  # advice to run a preparation step that a fused, fixed-size graph does not need
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            source.write_bytes(graph)
            quantization.quantize_static(
                source,
                target,
                _Calibration(images),
                op_types_to_quantize=["Conv"],
                nodes_to_quantize=layers,
                per_channel=True,
                reduce_range=True,  # 7-bit weights, whose sums cannot saturate on CPUs without VNNI
                activation_type=quantization.QuantType.QUInt8,
                extra_options={
                    "OpTypesToExcludeOutputQuantization": ["Conv"],
                    "QuantizeBias": False,
                    "CalibMovingAverage": True,
                },
            )
            quantised = onnx.load(target)
    finally:
        logging.disable(logging.NOTSET)
    del quantised.metadata_props[:]
    return bytes(quantised.SerializeToString())


def _inner_convolutions(model: onnx.ModelProto) -> list[str]:
    """All but those that INT8 hurts: the ones that read the image or a gate's two maps, and the output layers."""
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    leads_to_convolution: set[str] = set()
    inner = []
    for node in reversed(model.graph.node):
        is_inner = not leads_to_convolution.isdisjoint(node.output)
        if is_inner or node.op_type in ("Conv", "Gemm"):
            leads_to_convolution.update(node.input)
        if is_inner and node.op_type == "Conv" and node.input[1] in shapes:
            groups = next((attribute.i for attribute in node.attribute if attribute.name == "group"), 1)
            if shapes[node.input[1]][1] * groups >= _FEWEST_INT8_CHANNELS:
                inner.append(node.name)
    return inner

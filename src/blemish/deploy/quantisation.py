"""Quantising an ONNX graph to INT8, in all the layers where that does no harm."""

import copy
import tempfile
from collections.abc import Iterable
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from blemish.core.arrays import Floats, Pixels
from blemish.deploy.onnx_export import INPUT_NAME, quietly

_FEWEST_INT8_CHANNELS = 8
_WEIGHT_LEVELS = 64  # either side of zero, under `reduce_range`


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Iterable[Pixels]) -> None:
        self._inputs = ({INPUT_NAME: pixels[None]} for pixels in images)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._inputs, None)


def int8_graph(graph: bytes, images: Iterable[Pixels], float_tail: int = 0) -> bytes | None:
    """Quantise a graph to standard QDQ ONNX, with ranges from `images`, or return None if no layer would gain.

    The last `float_tail` inner layers stay in float.
    """
    model = onnx.load_from_string(graph)
    if not (layers := _inner_convolutions(model)[float_tail:]):
        return None
    kernels = {node.input[1] for node in model.graph.node if node.name in layers}
    for tensor in model.graph.initializer:
        if tensor.name in kernels:
            tensor.CopyFrom(onnx.numpy_helper.from_array(snapped(onnx.numpy_helper.to_array(tensor)), tensor.name))
    with quietly(), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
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
                "CalibMovingAverage": True,  # the mean of the images' peaks, so one outlier sets no range
            },
        )
        quantised = onnx.load(target)
    del quantised.metadata_props[:]
    _pool_quantised_maps(quantised)
    return bytes(quantised.SerializeToString())


def _pool_quantised_maps(model: onnx.ModelProto) -> None:
    """Make average pools read the quantised maps. A reader of the float map would stop OpenVINO storing it as bytes."""
    nodes = list(model.graph.node)
    sources = {node.output[0]: node.input[0] for node in nodes if node.op_type == "QuantizeLinear"}
    restorers = {sources[n.input[0]]: n for n in nodes if n.op_type == "DequantizeLinear" and n.input[0] in sources}
    for node in nodes:
        if node.op_type == "AveragePool" and (restorer := restorers.get(node.input[0])):
            node.input[0] = restorer.output[0]
    # ONNX wants every node after those that feed it.
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {index: [makers[name] for name in node.input if name in makers] for index, node in enumerate(nodes)}
    ordered = [copy.deepcopy(nodes[index]) for index in TopologicalSorter(needs).static_order()]
    del model.graph.node[:]
    model.graph.node.extend(ordered)


def snapped(kernel: Floats) -> Floats:
    """Round a kernel, (out, in, k, k), to the quantiser's grid so that each k x k window keeps its sum.

    Neighbouring pixels are alike, so errors that cancel within a window cancel in the output (SQuant, 2022).
    """
    step = np.maximum(np.abs(kernel).max((1, 2, 3), keepdims=True), 1e-20) / _WEIGHT_LEVELS
    exact = (kernel / step).reshape(*kernel.shape[:2], -1)
    error = exact - exact.round()
    owed = error.sum(2, keepdims=True).round()
    closeness_to_tipping = (-error * np.sign(owed)).argsort(2).argsort(2)
    levels = exact.round() + np.sign(owed) * (closeness_to_tipping < np.abs(owed))
    return np.asarray(levels.clip(-_WEIGHT_LEVELS, _WEIGHT_LEVELS).reshape(kernel.shape) * step, kernel.dtype)


def _inner_convolutions(model: onnx.ModelProto) -> list[str]:
    """Name the convolutions to quantise, last first.

    Those that INT8 hurts are left out: the output layers, and those that read the image or a gate's two maps.
    """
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

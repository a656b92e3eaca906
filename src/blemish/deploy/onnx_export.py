"""A trained network as an ONNX graph, in float or INT8."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxruntime import disable_telemetry_events
from onnxscript import opset18

from blemish.core.arrays import Size
from blemish.core.errors import BlemishError
from blemish.deploy.wrapper import FEATURES_NAME, DeployedNetwork
from blemish.models.base import Network

INPUT_NAME = "image"

_OPSET, _IR_VERSION = 17, 8

disable_telemetry_events()  # on Windows, the environment variable does not reach them all


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, AssertionError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        cause = str(error.__cause__ or error).partition("\n")[0][:200]
        raise BlemishError(f"The network cannot be exported ({cause}). Choose another network or size.") from error


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the libraries' advice, which is about their internals or about steps that a fixed graph does not need."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def float_graph(network: Network, size: Size) -> bytes:
    """Export the fused network for one image of `size`, as a serialised ONNX model without metadata."""
    deployed, example = (
        DeployedNetwork(network.fused(), size).eval(),
        torch.zeros(1, size[1], size[0], 3, dtype=torch.uint8),
    )
    with quietly(), _explaining_failure():
        with torch.no_grad():  # fills the cache of constants, which would otherwise keep the tracer's fake tensors
            deployed(example)
        program = torch.onnx.export(
            deployed,
            (example,),
            input_names=[INPUT_NAME],
            output_names=[*network.output_names, FEATURES_NAME],
            opset_version=opset18.version,  # the oldest that the exporter writes
            custom_translation_table={torch.ops.aten.mish.default: _mish, torch.ops.aten.stack.default: _stack},
            verbose=False,
        )
        assert program is not None
        ClearMetadataAndDocStringPass()(program.model)  # they hold stack traces, with this machine's paths
        model = program.model_proto
        with suppress(RuntimeError):  # ONNX cannot convert a few operators, such as ShuffleNet's Split
            model = onnx.version_converter.convert_version(model, _OPSET)
        model.ir_version = _IR_VERSION
        onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())


def _mish(x: Any) -> Any:
    """Express Mish in simpler operators, since opset 17 lacks it."""
    return opset18.Mul(x, opset18.Tanh(opset18.Softplus(x)))


def _stack(tensors: Sequence[Any], dim: int = 0) -> Any:
    """Stack tensors, casting mixed types to float as PyTorch does. The exporter's own translation leaves them mixed."""
    if len({tensor.dtype for tensor in tensors}) > 1:
        tensors = [opset18.Cast(tensor, to=onnx.TensorProto.FLOAT) for tensor in tensors]
    axes: Any = [dim]
    return opset18.Concat(*(opset18.Unsqueeze(tensor, axes) for tensor in tensors), axis=dim)

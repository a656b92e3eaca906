"""Find surface defects in photographs.

Example:
    run = blemish.train("photos/", out="runs/line3", minutes=10)
    result = blemish.load("runs/line3").predict("part.jpg")
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from blemish.api import (
    audit,
    calibrate,
    compare,
    compare_surveys,
    convert,
    corrections,
    draw_grid,
    evaluate,
    explainer,
    export,
    load,
    study,
    survey,
    train,
)
from blemish.core.errors import BlemishError

if TYPE_CHECKING:
    from blemish.core.results import Detection, Result
    from blemish.evaluation.result import Evaluation
    from blemish.inference.model import Model
    from blemish.training.run import Run

__version__ = "0.1.0"
__all__ = [
    "BlemishError",
    "Detection",
    "Evaluation",
    "Model",
    "Result",
    "Run",
    "audit",
    "calibrate",
    "compare",
    "compare_surveys",
    "convert",
    "corrections",
    "draw_grid",
    "evaluate",
    "explainer",
    "export",
    "load",
    "study",
    "survey",
    "train",
]

# These libraries report their use over the network unless told otherwise before they are imported.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

# Imported on first use, since they bring NumPy, OpenVINO or PyTorch with them.
_TYPES = {
    "Detection": "core.results",
    "Result": "core.results",
    "Evaluation": "evaluation.result",
    "Model": "inference.model",
    "Run": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _TYPES:
        raise AttributeError(f"module 'blemish' has no attribute {name!r}")
    return getattr(import_module(f"blemish.{_TYPES[name]}"), name)

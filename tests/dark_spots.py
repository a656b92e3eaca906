"""A hand-made model file whose heat map is the darkness of each 8x8 cell, so that tests need no training."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import blemish
from blemish.calibration.ood import TrainingViews, fit_ood_statistics
from blemish.core.card import Card, Thresholds
from blemish.inference.engine import OpenVinoEngine
from blemish.inference.model_file import with_metadata

SIDE = 64


def plate(seed=0, size=(SIDE, SIDE), spots=(), shade=40):
    """A grainy grey surface with a dark spot in each box."""
    rng = np.random.default_rng(seed)
    grey = rng.normal(rng.uniform(135, 145), 9, size[::-1])
    for x0, y0, x1, y1 in spots:
        grey[y0:y1, x0:x1] += shade - 140
    return np.repeat(grey.clip(0, 255).astype(np.uint8)[..., None], 3, 2)


def graph(outputs):
    node = helper.make_node
    nodes = [
        node("Cast", ["image"], ["float"], to=TensorProto.FLOAT),
        node("Transpose", ["float"], ["planes"], perm=[0, 3, 1, 2]),
        node("AveragePool", ["planes"], ["cells"], kernel_shape=[8, 8], strides=[8, 8]),
        node("ReduceMean", ["cells"], ["grey"], axes=[1], keepdims=0),
        node("Sub", ["light", "grey"], ["darkness"]),
        node("Div", ["darkness", "light"], ["share"]),
        node("Relu", ["share"], ["heat_map"]),
        node("ReduceMax", ["heat_map"], ["score"], axes=[1, 2], keepdims=0),
        node("Unsqueeze", ["score", "axis"], ["bad"]),
        node("Sub", ["one", "bad"], ["good"]),
        node("Concat", ["good", "bad"], ["probabilities"], axis=1),
        # For a segmenter: a pixel is a defect if it is darker than 90, and of the second class if it is reddish.
        node("ReduceMean", ["planes"], ["shade"], axes=[1], keepdims=0),
        node("Sub", ["edge", "shade"], ["below"]),
        node("Div", ["below", "softness"], ["logits"]),
        node("Sigmoid", ["logits"], ["defect"]),
        node("Conv", ["planes", "redness", "bias"], ["class_logits"], strides=[4, 4]),
        node("Softmax", ["class_logits"], ["classes"], axis=1),
        node("ReduceMean", ["planes"], ["features"], axes=[2, 3], keepdims=0),
    ]
    constants = {"light": np.float32(150), "one": np.float32(1), "axis": np.array([1])}
    redness = np.multiply.outer([[0, 0, 0], [0.1, 0, -0.1]], np.ones((4, 4))).astype(np.float32)
    constants |= {"edge": np.float32(90), "softness": np.float32(2), "redness": redness, "bias": np.float32([4, 0])}
    body = helper.make_graph(
        nodes,
        "dark spots",
        [helper.make_tensor_value_info("image", TensorProto.UINT8, [1, SIDE, SIDE, 3])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in (*outputs, "features")],
        [numpy_helper.from_array(np.array(value), name) for name, value in constants.items()],
    )
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def write_model(path, task="anomaly", **changes):
    outputs = {"anomaly": ("heat_map", "score"), "classify": ("probabilities",), "segment": ("defect", "classes")}
    content = graph(outputs[task])
    if task == "segment":
        limits = Thresholds(pass_below=0.2, fail_from=0.5)
        changes = {"classes": ("crack", "stain"), "good_class": None, "thresholds": limits, "familiar": None} | changes
    views = TrainingViews([plate(seed) for seed in range(60)], [str(seed) for seed in range(60)])
    card = Card(
        task=task,
        network="dark spots",
        classes=("good", "anomaly"),
        good_class="good",
        input_size=(SIDE, SIDE),
        image_size=(SIDE, SIDE),
        tile_from=2 * SIDE**2,
        thresholds=Thresholds(pass_below=0.2, fail_from=0.5),
        familiar=fit_ood_statistics(OpenVinoEngine(content), views),
    )
    path.write_bytes(with_metadata(content, card.changed(**changes), {}))
    return blemish.load(path)

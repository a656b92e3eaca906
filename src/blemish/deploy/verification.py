"""Checking that an exported graph computes what the trained network does."""

from collections.abc import Sequence

import numpy as np
import torch

from blemish.core.arrays import Pixels
from blemish.core.card import Card
from blemish.core.errors import BlemishError
from blemish.deploy.wrapper import FEATURES_NAME, DeployedNetwork
from blemish.inference.engine import OpenVinoEngine
from blemish.models.base import Network

_TOLERANCE = 5e-3


def check_graph(engine: OpenVinoEngine, network: Network, card: Card, images: Sequence[Pixels]) -> None:
    """Raise a `BlemishError` if the fused graph in OpenVINO differs from the unfused network in PyTorch."""
    trained, names = DeployedNetwork(network, card.input_size), (*network.output_names, FEATURES_NAME)
    for image in images:
        with torch.no_grad():
            expected = trained(torch.from_numpy(image.copy())[None])
        for name, got, wanted in zip(names, engine.run(image, one_core=True), expected, strict=True):
            if not np.allclose(got, wanted[0].numpy(), rtol=_TOLERANCE, atol=_TOLERANCE):
                gap = float(np.abs(got - wanted[0].numpy()).max())
                raise BlemishError(
                    f"The exported model's {name} differ from the trained network's by up to {gap:.3g}, so it was not "
                    "written. The weights are kept; train for longer, or choose another network."
                )

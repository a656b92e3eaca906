"""Predicting in PyTorch: from weights that are not exported yet, or on an NVIDIA GPU, which is untested."""

import os

from blemish.core.errors import BlemishError
from blemish.deploy.torch_engine import torch_engine
from blemish.inference.model import Model
from blemish.inference.model_file import MODEL_FILE, located
from blemish.training.hardware import choose_hardware, is_out_of_memory
from blemish.training.stored_model import StoredModel
from blemish.training.weights import load_weights


def load_in_pytorch(
    run: str | os.PathLike[str], device: str, bit_depth: int | None = None, tile: int | None = None
) -> Model:
    """Load a run's weights as a model in PyTorch, with the thresholds and rules of its model file if it has one."""
    weights, file = load_weights(run), located(run) / MODEL_FILE
    stored = StoredModel.read(file) if file.is_file() else None
    card = stored.card if stored else weights.metadata.card
    try:
        engine = torch_engine(weights.network(), card.input_size, choose_hardware(device).device)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise BlemishError(f"{device} has too little free memory for this model. Free some, or use the CPU.") from error
    model = Model(card, engine, file, stored.content if stored else b"", bit_depth, tile)
    model.known_images = stored.images if stored else weights.metadata.images
    return model

"""A slot holds the model that judges one product, the one before it, and a shadow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from blemish.calibration.thresholds import checked_rules
from blemish.core.errors import BlemishError
from blemish.core.threads import map_ahead, usable_cores
from blemish.inference.model import Model
from blemish.inference.model_file import with_metadata


class Loaded(NamedTuple):
    """A model that is ready to inspect."""

    model: Model
    """The model under its slot's rules, which give it a checksum of its own."""
    file: Model
    """The model as its file has it."""


class Models(NamedTuple):
    """A slot's models. They are replaced as a whole, so that no inspection sees half of a change."""

    serving: Loaded
    previous: Loaded | None = None
    shadow: Loaded | None = None


class Slot:
    """The models of one product, or of one of its cameras, under the rules that `line.toml` gives them."""

    def __init__(self, model: Model, rules: Mapping[str, Any], shadow: Model | None = None) -> None:
        self._rules, self._bit_depth, self._tile = rules, model.bit_depth, model.tile
        self.configured = self.models = Models(self._prepared(model), None, self._prepared(shadow) if shadow else None)

    def load(self, content: bytes, path: Path) -> Loaded:
        """Make a model file's bytes ready for this slot, or raise `BlemishError`. `path` only names it."""
        own_depth = self._bit_depth != self.configured.serving.file.card.bit_depth
        return self._prepared(Model.parse(content, path, self._bit_depth if own_depth else None, self._tile))

    def _prepared(self, file: Model) -> Loaded:
        model = file
        if self._rules:
            card = file.card.changed(rules=checked_rules(file.card.rules.changed(self._rules), file.card))
            content = with_metadata(file.content[: card.graph_bytes], card, {})
            model = Model(card, file.engine, file.path, content, file.bit_depth, file.tile)
        # On each core, so that no real part waits for the network to compile.
        blank = np.zeros((*model.card.input_size[::-1], 3), np.uint8)
        try:
            list(map_ahead(lambda _: model.engine.run(blank, True), range(usable_cores())))
            model.inspect(blank, None)
        except Exception as error:  # whatever a graph that does not fit its card raises
            raise BlemishError(f"{file.name} cannot inspect an image: {error}. Export it again.") from error
        return Loaded(model, file)

"""The products that the line can make, which one is in force, and changes to their models."""

import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from blemish.core.errors import BlemishError
from blemish.core.logs import get_logger
from blemish.inference.model import Model
from blemish.inference.model_file import BUNDLED
from blemish.serve.config import LineConfig, ModelConfig, naming_place
from blemish.serve.log import Log
from blemish.serve.saved_state import SavedState
from blemish.serve.settings import Settings
from blemish.serve.slots import Models, Slot

logger = get_logger(__name__)


class Product(NamedTuple):
    """A kind of part, with its models."""

    name: str
    number: int
    slots: dict[str | None, Slot]
    """The slot of each camera that has its own, and under None the one for all other images."""


class Setup(NamedTuple):
    """What judges one image. It is fixed when the image arrives, whatever changes while it is inspected."""

    product: str
    camera: str | None
    model: Model
    shadow: Model | None


class Products:
    """Loads every product's models at the start, so that a changeover is immediate and cannot fail to load."""

    def __init__(self, model: Model | None, line: LineConfig, settings: Settings, log: Log) -> None:
        """`model` serves the products that name none."""
        self._log, self._state, self._changing = log, SavedState(log.folder), threading.RLock()
        self.cameras, self.all = list(line.cameras), _load_products(model, line, settings)
        for product in self.all.values():
            for camera, slot in product.slots.items():
                self._state.restore_models(_key(product, camera), slot)
                self._register(slot.models)
        self.current = self.all.get(self._state.product or "") or next(iter(self.all.values()))
        self.demanded = 0
        """The number of the product that the PLC asks for, or 0 if it leaves the choice to others."""

    @property
    def fault(self) -> str | None:
        """A message while the PLC asks for another product than the one in force."""
        if self.demanded in (0, self.current.number):
            return None
        return f"The PLC asks for product {self.demanded}, which could not be chosen. Nothing passes."

    def setup(self, camera: str | None = None) -> Setup:
        """Return what judges this camera's images now. None stands for uploads and watched files."""
        product = self.current
        models = product.slots.get(camera, product.slots[None]).models
        return Setup(product.name, camera, models.serving.model, models.shadow and models.shadow.model)

    def named(self, name: str | None) -> Product:
        """Return the product of this name, or for None the one in force."""
        if name is not None and name not in self.all:
            raise BlemishError(f"There is no product `{name}`. Choose from: {', '.join(self.all)}.")
        return self.current if name is None else self.all[name]

    def change_over(self, name: str) -> None:
        """Put a product in force. Raise `BlemishError` if the PLC asks for another."""
        with self._changing:
            product = self.named(name)
            if self.demanded not in (0, product.number):
                raise BlemishError(f"The PLC asks for product {self.demanded}. Change over there.")
            if product is not self.current:
                self._state.save_product(name)
                self.current = product
                self._note("changeover", name, None, None)
                logger.info(f"Changed over to {name}.")

    def demand(self, number: int) -> None:
        """Change over for the PLC. If that fails, or no product has this number, `fault` says so."""
        self.demanded = number
        for product in self.all.values():
            if product.number == number and product is not self.current:
                self.change_over(product.name)

    def slot(self, product: Product, camera: str | None) -> Slot:
        """Return a camera's own slot, or for None the product's."""
        if camera not in product.slots:
            raise BlemishError(f"The camera `{camera}` has no model of its own for {product.name}. Leave it out.")
        return product.slots[camera]

    def change_models(self, action: str, product: Product, camera: str | None, how: Callable[[Models], Models]) -> None:
        """Replace a slot's models by what `how` makes of them, and log that as `action`. On an error, they stay."""
        with self._changing:
            slot = self.slot(product, camera)
            models = how(slot.models)
            self._register(models)
            self._state.save_models(_key(product, camera), slot, models)
            slot.models, serving = models, models.serving.model
            self._note(action, product.name, camera, serving.checksum)
            logger.info(f"{action.capitalize()}: {serving.name} ({serving.checksum}) judges {product.name}.")

    def _note(self, action: str, product: str, camera: str | None, model: str | None) -> None:
        with suppress(sqlite3.Error):  # the change has happened, and each later row names its model and product
            self._log.note_change(action, product, camera, model)

    def _register(self, models: Models) -> None:
        for own in filter(None, models):
            self._log.register(own.model, own.file.checksum)


def _key(product: Product, camera: str | None) -> str:
    return f"{product.name}/{camera or ''}"


def _load_products(default: Model | None, line: LineConfig, settings: Settings) -> dict[str, Product]:
    folder = settings.config.parent if settings.config else Path()

    @cache
    def load(name: str) -> Model:
        is_as_given = name in BUNDLED or name == str(settings.shadow)
        return Model.load(name if is_as_given else folder / name, settings.bit_depth, settings.tile)

    def slot(table: str, own: ModelConfig, product: ModelConfig) -> Slot:
        with naming_place(settings.config, table):
            name, shadow = own.model or product.model, own.shadow or (None if own.model else product.shadow)
            if (model := load(name) if name else default) is None:
                raise BlemishError("No model is given. Name one after `blemish serve`, or as a product's `model`")
            return Slot(model, product.rules | own.rules, load(shadow) if shadow else None)

    products = {}
    for name, product in line.products.items():
        slots: dict[str | None, Slot] = {None: slot(f"products.{name}", product, product)}
        for camera, own in product.cameras.items():
            slots[camera] = slot(f"products.{name}.cameras.{camera}", own, product)
        products[name] = Product(name, product.number, slots)
    if default is not None and all(product.model for product in line.products.values()):
        raise BlemishError(f"Every product in {settings.config} has its model, so {default.name} is not used. Omit it.")
    return products

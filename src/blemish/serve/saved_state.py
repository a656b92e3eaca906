"""What was changed while the server ran, kept in the log's folder so that a restart does not undo it."""

from pathlib import Path

import msgspec

from blemish.core.errors import BlemishError
from blemish.core.files import write_file
from blemish.serve.slots import Loaded, Models, Slot

STATE_FILE = "line-state.json"


class _SavedSlot(msgspec.Struct):
    configured: list[str | None]
    """The checksums of the files that the server was started with. If these change, they take over."""
    models: list[tuple[str, str] | None]
    """The checksum and the name of each of the slot's `Models`."""


class _State(msgspec.Struct):
    product: str | None = None
    slots: dict[str, _SavedSlot] = {}


class SavedState:
    """The product in force and the swapped models. A change is on disk before it takes effect."""

    def __init__(self, folder: Path) -> None:
        self._path, self._copies = folder / STATE_FILE, folder / "models"
        try:
            self._state = msgspec.json.decode(self._path.read_bytes(), type=_State)
        except FileNotFoundError:
            self._state = _State()
        except msgspec.DecodeError as error:
            raise BlemishError(f"{self._path} is damaged. Delete it, and choose the product again.") from error

    @property
    def product(self) -> str | None:
        return self._state.product

    def save_product(self, name: str) -> None:
        self._write(_State(name, self._state.slots))

    def save_models(self, key: str, slot: Slot, models: Models) -> None:
        """Keep a copy of each model's file, and record that they are the slot's."""
        for own in filter(None, models):
            if not (copy := self._copies / f"{own.file.checksum}.onnx").exists():
                write_file(copy, own.file.content)
        saved = _SavedSlot(_checksums(slot.configured), [own and (own.file.checksum, own.file.name) for own in models])
        self._write(_State(self.product, self._state.slots | {key: saved}))

    def restore_models(self, key: str, slot: Slot) -> None:
        """Give the slot the models that it last had, unless it has been configured with others since."""
        if (saved := self._state.slots.get(key)) is None:
            return
        serving, previous, shadow = saved.models
        was, now = saved.configured, _checksums(slot.configured)
        if was[0] != now[0] or serving is None:
            self._write(_State(self.product, {k: own for k, own in self._state.slots.items() if k != key}))
            return
        slot.models = Models(
            self._load(slot, *serving),
            previous and self._load(slot, *previous),
            shadow and self._load(slot, *shadow) if was == now else slot.configured.shadow,
        )

    def _load(self, slot: Slot, checksum: str, name: str) -> Loaded:
        return slot.load((self._copies / f"{checksum}.onnx").read_bytes(), Path(f"{name}.onnx"))

    def _write(self, state: _State) -> None:
        write_file(self._path, msgspec.json.encode(state))
        self._state = state


def _checksums(models: Models) -> list[str | None]:
    return [own and own.file.checksum for own in models]

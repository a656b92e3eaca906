"""The weights and the formula of the condition index."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from blemish.core.errors import BlemishError
from blemish.data.classes import model_class
from blemish.data.dataset import class_key
from blemish.data.documents import read_toml

STANDARD_FILE = Path(__file__).with_name("standard.toml")

_Positive = Annotated[float, msgspec.Meta(gt=0, le=1000)]


Severity = Literal["light", "heavy"]


class Light(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The light degree of a crack."""

    width: _Positive
    """The greatest width of a light crack, in millimetres."""
    weight: Annotated[float, msgspec.Meta(ge=0, le=1000)]


class DistressType(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How one type of distress counts in the damage ratio."""

    weight: Annotated[float, msgspec.Meta(ge=0, le=1000)]
    """The factor on its area."""
    linear: bool = False
    """True for a crack whose area is its length times the standard's `crack_width`."""
    names: tuple[str, ...] = ()
    """Other class names that mean this type."""
    light: Light | None = None

    def severity(self, width: float, error: float) -> Severity | None:
        """Grade a crack by its width and the error of that, in millimetres. None if they do not settle it.

        A mask is seldom under two pixels wide, so where pixels are coarse, even a hairline would measure as heavy.
        """
        if self.light is None or 2 * error > self.light.width:
            return None
        return "light" if width + error <= self.light.width else "heavy" if width - error > self.light.width else None

    def weight_at(self, severity: Severity | None) -> float:
        return self.light.weight if self.light and severity == "light" else self.weight


class Standard(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of a `standard.toml` file."""

    factor: _Positive
    power: Annotated[float, msgspec.Meta(gt=0, le=10)]
    crack_width: _Positive
    """The width that a linear crack counts as, in metres."""
    grades: Annotated[dict[str, float], msgspec.Meta(min_length=1)]
    """The lowest index of each grade."""
    kinds: dict[str, DistressType]

    def index(self, damage_ratio: float) -> float:
        """Return the pavement condition index, from 0 to 100, for a damage ratio in percent."""
        return max(0.0, 100 - self.factor * float(damage_ratio**self.power))

    def best_to_worst(self) -> list[str]:
        """Return the names of the grades, the best first."""
        return sorted(self.grades, key=self.grades.__getitem__, reverse=True)

    def grade(self, index: float) -> str:
        """Return the best grade whose limit the index reaches, or else the worst grade."""
        ranked = self.best_to_worst()
        return next((grade for grade in ranked if index >= self.grades[grade]), ranked[-1])

    def kinds_of(self, classes: Sequence[str], mapped: Mapping[str, str]) -> list[DistressType | None]:
        """Return the distress type of each of a model's classes, or None where the name is unknown.

        `mapped` gives a type's name for some classes. Raises `BlemishError` if it names an unknown class or type.
        """
        known = {_key(name): kind for title, kind in self.kinds.items() for name in (title, *kind.names)}
        meanings = dict(zip(classes, classes, strict=True))
        for name, meaning in mapped.items():
            own = model_class(name, classes)
            if _key(meaning) not in known:
                raise BlemishError(f"{meaning!r} is no kind of distress. Choose from: {', '.join(self.kinds)}.")
            meanings[own] = meaning
        return [known.get(_key(meaning)) for meaning in meanings.values()]


def read_standard(path: Path | None) -> Standard:
    """Read a standard from a TOML file, or the bundled one if `path` is None."""
    return read_toml(path or STANDARD_FILE, Standard)


def _key(name: str) -> str:
    """Normalise a class name, so that `Alligator_Cracks` equals `alligator`."""
    plain = re.sub(r"[\W_]", "", class_key(name))
    return re.sub(r"(?<=.)crack(s|ing)?$", "", plain).removesuffix("s")

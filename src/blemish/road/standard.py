"""The weights and the formula of the condition index."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from blemish.core.errors import BlemishError
from blemish.data.classes import model_class
from blemish.data.dataset import class_key
from blemish.data.documents import read_toml

STANDARD_FILE = Path(__file__).with_name("standard.toml")

_Positive = Annotated[float, msgspec.Meta(gt=0, le=1000)]


class DistressType(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    weight: Annotated[float, msgspec.Meta(ge=0, le=1000)]
    linear: bool = False
    names: tuple[str, ...] = ()


class Standard(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    factor: _Positive
    power: Annotated[float, msgspec.Meta(gt=0, le=10)]
    crack_width: _Positive
    grades: Annotated[dict[str, float], msgspec.Meta(min_length=1)]
    kinds: dict[str, DistressType]

    def index(self, damage_ratio: float) -> float:
        """`damage_ratio` is in percent."""
        return max(0.0, 100 - self.factor * float(damage_ratio**self.power))

    def best_to_worst(self) -> list[str]:
        return sorted(self.grades, key=self.grades.__getitem__, reverse=True)

    def grade(self, index: float) -> str:
        ranked = self.best_to_worst()
        return next((grade for grade in ranked if index >= self.grades[grade]), ranked[-1])

    def kinds_of(self, classes: Sequence[str], mapped: Mapping[str, str]) -> list[DistressType | None]:
        """For each of a model's classes; None where its name says nothing."""
        known = {_key(name): kind for title, kind in self.kinds.items() for name in (title, *kind.names)}
        meanings = dict(zip(classes, classes, strict=True))
        for name, meaning in mapped.items():
            own = model_class(name, classes)
            if _key(meaning) not in known:
                raise BlemishError(f"{meaning!r} is no kind of distress. Choose from: {', '.join(self.kinds)}.")
            meanings[own] = meaning
        return [known.get(_key(meaning)) for meaning in meanings.values()]


def read_standard(path: Path | None) -> Standard:
    return read_toml(path or STANDARD_FILE, Standard)


def _key(name: str) -> str:
    plain = re.sub(r"[\W_]", "", class_key(name))
    return re.sub(r"(?<=.)crack(s|ing)?$", "", plain).removesuffix("s")

"""A survey's settings, apart from it so that the command line reads their defaults without loading it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from blemish.data.classes import ClassChoice
    from blemish.road.layout import Direction


@dataclass(frozen=True)
class Settings:
    mm_per_pixel: float | None = None
    positions: str | Path | None = None
    spacing: float | None = None
    start: float = 0.0
    section: float = 100.0
    direction: Direction | None = None
    mask: str | Path | None = None
    standard: str | Path | None = None
    classes: ClassChoice | None = None
    every: int = 1
    accept_unfamiliar: bool = False
    resume: bool = False
    scheduler: str | None = None

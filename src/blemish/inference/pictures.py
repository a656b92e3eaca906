"""Results drawn on their images."""

from collections.abc import Iterable
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from blemish.core.arrays import Floats, Pixels
from blemish.core.errors import BlemishError
from blemish.core.files import check_replaceable, replacing
from blemish.core.results import Result

_VERDICT_COLOURS = {"pass": "#1a7f37", "review": "#9a6700", "fail": "#cf222e"}
_COMMENT = b"Drawn by Blemish"


def draw_result(pixels: Pixels, result: Result, with_verdict: bool = True) -> Image.Image:
    """`pixels` may be the image at any size."""
    image = Image.fromarray(pixels)
    pen = ImageDraw.Draw(image)
    unit = max(1, round(max(image.size) / 320))
    font = ImageFont.load_default(9 + 2 * unit if unit < 3 else 6 * unit)
    scale = (image.width / (result.width or image.width), image.height / (result.height or image.height)) * 2

    def caption(text: str, x: float, bottom: float, colour: str) -> None:
        _, _, width, height = pen.textbbox((0, 0), text, font)
        x, top = max(0, min(x, image.width - width - 4)), max(0, bottom - height - 2)
        pen.rectangle((x, top, x + width + 4, top + height + 2), colour)
        pen.text((x + 2, top), text, "white", font)

    for detection in reversed(result.detections):
        box = [corner * factor for corner, factor in zip(detection.box, scale, strict=True)]
        pen.rectangle(box, outline=_VERDICT_COLOURS["fail"], width=unit)
        score = f" {detection.score:.2f}" if detection.score < 1 else ""
        caption(detection.label + score, box[0], box[1], _VERDICT_COLOURS["fail"])
    if with_verdict:
        finding = f": {result.label} {result.score:.2f}" if result.label and not result.detections else ""
        caption(result.verdict + finding, 0, image.height, _VERDICT_COLOURS[result.verdict])
    return image


def with_heat(pixels: Pixels, heat: Floats) -> Pixels:
    """Lays a map in 0..1 over the image, from blue to red."""
    levels = cv2.resize((255 * heat).astype(np.uint8), (pixels.shape[1], pixels.shape[0]))
    colours = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_JET), cv2.COLOR_BGR2RGB)
    return cast(Pixels, cv2.addWeighted(pixels, 0.65, colours, 0.35, 0))


class PictureFolder:
    """Gives each input image its own place under an output folder, mirroring the folders that were given."""

    def __init__(self, folder: Path, inputs: Iterable[str]) -> None:
        self.folder = folder
        given = [Path(path) for path in inputs]
        self._roots = [path for path in given if path.is_dir()]
        self._taken: set[str] = set()
        target = folder.resolve()
        holds_an_input = any(path.resolve().is_relative_to(target) for path in given)
        if holds_an_input or any(target.is_relative_to(root.resolve()) for root in self._roots):
            raise BlemishError(f"{folder} overlaps the input images. Choose a separate folder for the pictures.")

    def place(self, image: str) -> Path:
        """Call once for every input, in order, so that namesakes are numbered alike in every run."""
        path = Path(image)
        root = next(
            (root for root in self._roots if path.is_relative_to(root) and ".." not in path.relative_to(root).parts),
            None,
        )
        relative = path.relative_to(root) if root else Path(path.name)
        base = str(self.folder / relative.with_suffix(""))
        name, number = base, 1
        while name.casefold() in self._taken:
            number += 1
            name = f"{base}-{number}"
        self._taken.add(name.casefold())
        return Path(f"{name}.jpg")


def save_picture(image: Image.Image, path: Path) -> None:
    check_replaceable(path, "a picture that Blemish drew", _COMMENT, within=64)
    with replacing(path, durable=False) as partial:
        image.save(partial, quality=90, comment=_COMMENT)

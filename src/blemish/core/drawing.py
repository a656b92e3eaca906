"""Drawing boxes, captions and heat maps on an image."""

from collections.abc import Sequence
from typing import cast

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from blemish.core.arrays import Floats, Pixels, Size
from blemish.core.results import Verdict

_VERDICT_COLOURS = {"pass": "#1a7f37", "review": "#9a6700", "fail": "#cf222e"}
_BOX_COLOUR = _VERDICT_COLOURS["fail"]


class Canvas:
    """A copy of an image to draw on. `pixels` may have any size; coordinates are in pixels of the `original` size."""

    def __init__(self, pixels: Pixels, original: Size) -> None:
        self.image = Image.fromarray(pixels)
        self._pen = ImageDraw.Draw(self.image)
        self._line = max(1, round(max(self.image.size) / 320))
        self._font = ImageFont.load_default(9 + 2 * self._line if self._line < 3 else 6 * self._line)
        self._scale = (self.image.width / original[0], self.image.height / original[1]) * 2

    def box(self, corners: Sequence[float], text: str) -> None:
        """Draw a rectangle, with text above it."""
        box = [corner * factor for corner, factor in zip(corners, self._scale, strict=True)]
        self._pen.rectangle(box, outline=_BOX_COLOUR, width=self._line)
        self._caption(text, box[0], box[1], _BOX_COLOUR)

    def verdict(self, verdict: Verdict, text: str) -> None:
        """Write the verdict in its colour at the bottom left, followed by any text."""
        self._caption(f"{verdict}: {text}" if text else verdict, 0, self.image.height, _VERDICT_COLOURS[verdict])

    def _caption(self, text: str, x: float, bottom: float, colour: str) -> None:
        _, _, width, height = self._pen.textbbox((0, 0), text, self._font)
        x, top = max(0, min(x, self.image.width - width - 4)), max(0, bottom - height - 2)
        self._pen.rectangle((x, top, x + width + 4, top + height + 2), colour)
        self._pen.text((x + 2, top), text, "white", self._font)


def with_heat(pixels: Pixels, heat: Floats) -> Pixels:
    """Lay a map of any size, with values from 0 to 1, over the image, from blue to red."""
    levels = cv2.resize((255 * heat).astype(np.uint8), (pixels.shape[1], pixels.shape[0]))
    colours = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_JET), cv2.COLOR_BGR2RGB)
    return cast(Pixels, cv2.addWeighted(pixels, 0.65, colours, 0.35, 0))

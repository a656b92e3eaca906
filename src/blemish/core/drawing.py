"""Drawing boxes, outlines, captions and heat maps on an image."""

from collections.abc import Sequence
from typing import cast

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from blemish.core.arrays import Floats, Pixels, Size
from blemish.core.results import Allowance, Result, Verdict

_VERDICT_COLOURS = {"pass": "#1a7f37", "review": "#9a6700", "fail": "#cf222e"}
_BOX_COLOUR = _VERDICT_COLOURS["fail"]
_ALLOWANCE_COLOURS: dict[Allowance | None, str] = {
    "within": _VERDICT_COLOURS["pass"],
    "near": _VERDICT_COLOURS["review"],
}
_CAPTIONS = 4
_OPACITIES = np.interp(np.linspace(0, 1, 256), (0.3, 0.6), (0, 0.45)).astype(np.float32)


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

    def outline(self, points: Sequence[Sequence[float]], text: str, colour: str) -> None:
        """Draw a polygon, with any text above its highest point."""
        scaled = [(x * self._scale[0] - 0.5, y * self._scale[1] - 0.5) for x, y in points]
        self._pen.line([*scaled, scaled[0]], colour, max(1, self._line // 2))
        if text:
            x, y = min(scaled, key=lambda point: point[1])
            self._caption(text, x, y - 2 * self._line, colour)

    def verdict(self, verdict: Verdict, text: str) -> None:
        """Write the verdict in its colour at the bottom left, followed by any text."""
        self._caption(f"{verdict}: {text}" if text else verdict, 0, self.image.height, _VERDICT_COLOURS[verdict])

    def _caption(self, text: str, x: float, bottom: float, colour: str) -> None:
        _, _, width, height = self._pen.textbbox((0, 0), text, self._font)
        x, top = max(0, min(x, self.image.width - width - 4)), max(0, bottom - height - 2)
        self._pen.rectangle((x, top, x + width + 4, top + height + 2), colour)
        self._pen.text((x + 2, top), text, "white", self._font)


def draw_result(pixels: Pixels, result: Result, with_verdict: bool = True) -> Image.Image:
    """Return a copy of the image with the result drawn on it. `pixels` may be the image at any size."""
    size = pixels.shape[1], pixels.shape[0]
    canvas = Canvas(with_heat_of(pixels, result), (result.width or size[0], result.height or size[1]))
    # A crack may come in dozens of pieces, whose captions would hide it.
    captioned = [*result.detections[:1], *sorted(result.detections, key=lambda d: d.length_px or 0)[-_CAPTIONS:]]
    for detection in reversed(result.detections):
        if detection.outline:
            canvas.outline(
                detection.outline,
                str(detection) * (detection in captioned),
                _ALLOWANCE_COLOURS.get(detection.allowance, _BOX_COLOUR),
            )
        else:
            canvas.box(detection.box, str(detection))
    if with_verdict:
        has_caption = result.label and not result.detections
        canvas.verdict(result.verdict, f"{result.label} {result.score:.2f}" if has_caption else "")
    return canvas.image


def with_heat_of(pixels: Pixels, result: Result) -> Pixels:
    """Lay the result's heat map, if it has one, over the image. The pass threshold is the middle of the colours."""
    heat, pass_below = result.extras.heat, result.extras.pass_below
    if heat is None:
        return pixels
    values, middle = heat.render((pixels.shape[1], pixels.shape[0])), min(max(pass_below, 0.05), 0.95)
    return with_heat(pixels, np.interp(values, (0, middle, 1), (0, 0.5, 1)))


def with_heat(pixels: Pixels, heat: Floats) -> Pixels:
    """Lay a map of any size, with values from 0 to 1, over the image: clear below 0.3, then from green to red."""
    levels = cv2.resize((255 * heat.clip(0, 1)).astype(np.uint8), (pixels.shape[1], pixels.shape[0]))
    colours = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_JET), cv2.COLOR_BGR2RGB)
    opacity = _OPACITIES[levels]
    return cast(Pixels, cv2.blendLinear(pixels, colours, 1 - opacity, opacity))

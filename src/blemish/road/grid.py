"""`blemish grid`: draw the ground plane on one frame, so that a `--ground` file can be checked by eye."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from blemish.core.arrays import Floats, Pixels
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.files import check_outside, check_replaceable, is_image_name, replacing
from blemish.core.images import Picture, read_image
from blemish.road.birds_eye import BirdsEye
from blemish.road.footage import open_footage
from blemish.road.ground import Ground, projected, read_ground
from blemish.road.viewpoint import Sample, lane_view, read_sample

_MARK = "Blemish grid"
_LINES, _SURVEYED, _CORNERS = (255, 235, 60, 200), (0, 255, 140, 255), (255, 60, 200, 255)
_SIDE_METRES, _AHEAD_METRES = 3, 20


def draw_grid(frames: Path, out: Path, ground_file: Path | None, number: int) -> BirdsEye | None:
    """Write frame `number` with the grid as a PNG file, and return what a survey would inspect.

    Without a ground file, write the frame as it is, to read a rectangle's corners from.
    """
    ground = read_ground(ground_file) if ground_file else None
    if out.suffix.lower() != ".png":
        raise BlemishError(f"The grid is a PNG picture. Give --out a name such as {out.stem}.png.")
    if frames.is_dir():
        check_outside(out, frames, "the folder of frames")
    if out.resolve() == frames.resolve():
        raise BlemishError(f"{out} is the frame itself. Choose another --out.")
    check_replaceable(out, "an earlier grid", _MARK.encode(), within=128)
    frame, sample = _read(frames, number)
    view = lane_view(sample, ground) if ground else None
    picture = _drawn(frame.pixels, ground, view) if ground and view else Image.fromarray(frame.pixels)
    text = PngInfo()
    text.add_text("Software", _MARK)
    with replacing(out) as partial:
        picture.save(partial, "PNG", pnginfo=text)
    return view


def _read(frames: Path, number: int) -> tuple[Picture, Sample]:
    """Return one frame, and a sample of the footage, which shows where the bonnet ends."""
    try:
        if is_image_name(frames.name) and not frames.is_dir():
            frame = read_image(frames)
            return frame, Sample([frame], [])
        footage = open_footage(frames, 1)
        count = len(footage.all_names())
        if not 0 <= number < count or not (found := list(footage.frames_at([number]))):
            raise BlemishError(f"{frames} has no frame {number}. Give --frame a number from 0 to {count - 1}.")
        frame, sample = read_image(found[0][1][1]), read_sample(footage, None)
    except UnreadableImageError as error:
        raise BlemishError(f"The frame of {frames} cannot be read: {error}. Choose another.") from error
    return frame, sample if sample and sample.size == frame.size else Sample([frame], [])


def _drawn(pixels: Pixels, ground: Ground, view: BirdsEye) -> Image.Image:
    """Return the frame with a line for each metre and the surveyed area, and beside it that area from above."""
    image, (width, height) = Image.fromarray(pixels), view.frame_size
    pen, font = ImageDraw.Draw(image, "RGBA"), ImageFont.load_default(max(10, height // 36))
    matrix, thin = np.reshape(view.homography, (3, 3)), max(1, height // 500)

    def line(start: tuple[float, float], end: tuple[float, float], colour: tuple[int, ...], thickness: int) -> Floats:
        points = projected(np.linspace(start, end, 200), matrix)
        if len(points := points[(np.abs(points) < 10 * width).all(1)]):
            pen.line(points[[0, -1]].ravel().tolist(), colour, thickness)
        return points[((points > 0) & (points < (0.93 * width, height))).all(1)]

    for x in range(-_SIDE_METRES, _SIDE_METRES + 1):
        line((x, -2), (x, _AHEAD_METRES), _LINES, thin)
    labelled = np.inf
    for y in range(-2, _AHEAD_METRES + 1):
        shown = line((-_SIDE_METRES, y), (_SIDE_METRES, y), _LINES, thin)
        if len(shown) and labelled - (end := shown[-1])[1] > height / 30:
            labelled = end[1]
            pen.text((end[0] + 6, end[1]), f"{y} m", _LINES[:3], font, "lm", stroke_width=2, stroke_fill="black")
    corners = [(view.left, view.near), (view.right, view.near), (view.right, view.far), (view.left, view.far)]
    for start, stop in zip(corners, corners[1:] + corners[:1], strict=True):
        line(start, stop, _SURVEYED, 3 * thin)
    for point in ground.rectangle.points if ground.rectangle else ():
        pen.circle(point, 5 * thin, _CORNERS)
    scale = min(height / view.size[1], width / view.size[0])
    above = view.render(pixels, (round(scale * view.size[0]), round(scale * view.size[1])))
    both = Image.new("RGB", (width + 8 + above.shape[1], height), "white")
    both.paste(image)
    both.paste(Image.fromarray(above), (width + 8, 0))
    return both

"""A generated road with known cracks, and a stand-in network that finds dark marks exactly."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import blemish
from blemish.core.card import Card
from blemish.data.dataset import Shape
from blemish.data.synthetic_defects import noise
from blemish.inference.model import Model

CLASSES = ("longitudinal", "transverse", "pothole")


class DarkMarks:
    """Calls each dark patch longitudinal if tall, transverse if wide, and else a pothole."""

    def run(self, pixels, one_core=False):
        _, _, stats, _ = cv2.connectedComponentsWithStats((pixels[..., 0] < 60).astype(np.uint8))
        x, y, width, height, area = stats[1:].T
        is_round = (area > 0.6 * width * height) & (np.minimum(width, height) > 12)
        scores = 0.9 * np.eye(3)[np.where(is_round, 2, width > height)]
        corners = np.column_stack((x, y, x + width, y + height)) / (pixels.shape[1::-1] * 2)
        return [corners, scores, np.zeros(1)]


def exact_model(side=128, classes=CLASSES, **changes):
    card = Card(
        task="detect",
        network="exact",
        classes=classes,
        input_size=(side, side),
        image_size=(side, side),
        tile_from=2 * side**2,
    )
    return Model(card.changed(**changes), DarkMarks(), Path("exact.onnx"))


def road(width, length, seed, gap=90):
    """Cracks of both kinds, some longer than a frame and some side by side."""
    rng = np.random.default_rng(seed)
    grey = 140 + sum(
        strength * noise((width, length), (grain, grain), rng) for grain, strength in ((1, 5), (3, 7), (9, 5), (80, 6))
    )
    mask, shapes, y = np.zeros((length, width), np.uint8), [], 30
    while y < length - 2 * width:
        is_long = rng.random() < 0.5
        reach = int(rng.uniform(0.3, 1.6 if is_long else 0.8) * width)
        along = np.arange(0, reach, 6)
        first = int(rng.integers(20, width - 90)) if is_long else int(rng.integers(5, width - reach - 5))
        for twin in range(1 + (rng.random() < 0.25)):
            wander = (2 * rng.normal(0, 1, len(along)).cumsum()).clip(-7, 7) + 50 * twin
            points = np.column_stack((first + wander, y + along) if is_long else (first + along, y + 10 + wander))
            cv2.polylines(mask, [points.astype(np.int32)], False, 1, 3)
            shapes.append(Shape(CLASSES[not is_long], *(points.min(0) - 2), *(points.max(0) + 2)))
        y = int(max(shape.y1 for shape in shapes) + rng.uniform(0.5, 2) * gap)
    return np.dstack([np.where(mask, 35, grey.clip(80, 220)).astype(np.uint8)] * 3), shapes


def true_length(shapes):
    return sum(np.hypot(shape.x1 - shape.x0, shape.y1 - shape.y0) for shape in shapes)


def frames_of(pixels, height, step, direction="down"):
    """In the order that a vehicle heading that way takes them, each with noise of its own."""
    rng, starts = np.random.default_rng(0), range(0, len(pixels) - height + 1, step)
    for start in starts:
        frame = pixels[start : start + height]
        frame = (frame + rng.integers(-3, 4, frame.shape[:2])[..., None]).astype(np.uint8)
        frame = frame[::-1] if direction in ("up", "left") else frame
        yield np.ascontiguousarray(frame.swapaxes(0, 1) if direction in ("left", "right") else frame)


def write_frames(folder, frames, exif=lambda _number: b""):
    folder.mkdir(parents=True)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"f{number}.jpg", quality=92, exif=exif(number))
    return folder


def plain(count, *marks):
    """Frames 1.28 m square of nothing but sensor noise, with dark rectangles, each given as its frame and corners."""
    pixels = np.random.default_rng(0).integers(147, 154, (count, 128, 128, 1), np.uint8).repeat(3, 3)
    for number, x0, y0, x1, y1 in marks:
        pixels[number, y0:y1, x0:x1] = 0
    return pixels


def write_video(path, frames, codec="mp4v"):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), 25, frames[0].shape[1::-1])
    for frame in frames:
        video.write(frame)
    video.release()
    return path


def survey(frames, out, model=None, **settings):
    return blemish.survey(model or exact_model(), frames, out, **{"mm_per_pixel": 10, **settings})

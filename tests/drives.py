"""A generated drive: a plane with known cracks, seen by a camera that looks ahead, and a GPS track of it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from blemish.data.synthetic_defects import noise

START = datetime(2025, 5, 1, 9, 30, tzinfo=UTC)
ORIGIN = np.array((8.0, 50.0))
METRES_PER_DEGREE = 111_195 * np.array((np.cos(np.radians(ORIGIN[1])), 1))


class Crack(NamedTuple):
    label: str
    middle: float
    length: float


@dataclass
class Road:
    """A lane with its neighbours, as a picture whose rows run along the road. Lengths are in metres."""

    length: float
    seed: int = 0
    grain: float = 1.0
    has_markings: bool = True
    scale: float = 0.015
    crack_width: float = 0.05
    crack_shade: int = 10
    width: float = 9.0
    cracks: list[Crack] = field(default_factory=list)

    def __post_init__(self):
        rng, size = np.random.default_rng(self.seed), (round(self.width / self.scale), round(23 / self.scale))
        grains = ((1.5 * self.scale, 7), (0.1, 3), (0.4, 2), (2, 4))
        grey = 135 + self.grain * sum(strength * noise(size, (m / self.scale,) * 2, rng) for m, strength in grains)
        there_and_back = np.vstack((grey, grey[::-1])).clip(100, 200).astype(np.uint8)
        self.pixels = np.resize(there_and_back, (round(self.length / self.scale), size[0]))
        if self.has_markings:
            self.draw([(1.9, 0), (1.9, self.length)], 0.12, 235)
            for y in range(0, int(self.length), 9):
                self.draw([(-1.9, y), (-1.9, y + 3)], 0.12, 235)

    def draw(self, points, width, shade):
        pixels = ((np.array(points) + np.array((self.width / 2, 0))) / self.scale).round().astype(np.int32)
        cv2.polylines(self.pixels, [pixels], False, shade, max(1, round(width / self.scale) - 1))

    def with_cracks(self, start, end, seed, gap=(1.0, 7.0)):
        """Add cracks across the lane and along it. Some are longer than the camera's view, and some come in pairs."""
        rng, y = np.random.default_rng(seed), start
        while True:
            is_long = rng.random() < 0.45
            length = rng.uniform(1.5, 12) if is_long else rng.uniform(1, 3)
            if y + (length if is_long else 0) + 1.5 > end:
                return self
            along, x = np.linspace(0, length, round(length * 8)), rng.uniform(-1.4, 0.5)
            for twin in range(1 + (rng.random() < 0.2)):
                wander = rng.normal(0, 0.012, len(along)).cumsum().clip(-0.1, 0.1)
                if is_long:
                    points = np.column_stack((x + 0.9 * twin + wander, y + along))
                else:
                    points = np.column_stack((rng.uniform(-1.6, 1.6 - length) + along, y + 1.3 * twin + wander))
                self.draw(points, self.crack_width, self.crack_shade)
                self.cracks.append(Crack("longitudinal" if is_long else "transverse", points[:, 1].mean(), length))
            y = points[:, 1].max() + rng.uniform(*gap)


@dataclass
class Camera:
    size: tuple[int, int] = (640, 360)
    height: float = 1.4
    pitch: float = 12.0
    fov: float = 80.0
    shake: float = 0.15
    """The standard deviation of the pitch while driving, in degrees."""
    bonnet: float = 0.0
    """The share of the frame's height that the vehicle hides."""
    samples: int = 1
    """How many samples of the ground go into a pixel, from top to bottom."""

    @property
    def toml(self):
        return f"[camera]\nheight = {self.height}\npitch = {self.pitch}\nfov = {self.fov}\n"

    @cached_property
    def _focal(self):
        return self.size[0] / 2 / np.tan(np.radians(self.fov / 2))

    def pixel_of(self, right, ahead, nod=0.0):
        """Where a point on the ground appears, by plain trigonometry."""
        below = np.arctan2(self.height, ahead) - np.radians(self.pitch + nod)
        depth = np.hypot(ahead, self.height) * np.cos(below)
        return self.size[0] / 2 + self._focal * right / depth, self.size[1] / 2 + self._focal * np.tan(below)

    def frames(self, road, distances, seed=0, heading=1):
        """Yield a frame from each distance along the road. The vehicle weaves and nods as it goes."""
        rng, (width, height) = np.random.default_rng(seed), self.size
        grain = rng.integers(0, 5, (height + 32, width), np.uint8)
        phases, corners = rng.uniform(0, 6, 3), ((-2, 3), (2, 3), (2, 9), (-2, 9))
        for at in distances:
            nod = self.shake * (np.sin(at / 1.7 + phases[0]) + np.sin(at / 0.6 + phases[1]))
            side = road.width / 2 + 0.12 * np.sin(at / 14 + phases[2])
            first, last = (max(0, round((at + reach) / road.scale)) for reach in (-60, 60))
            ground = np.float32([(side + heading * x, at + heading * y) for x, y in corners]) / road.scale
            sky = max(0, round(self.pixel_of(0, 55, nod)[1]))
            seen = (np.array([self.pixel_of(*corner, nod) for corner in corners]) - (0, sky)) * (1, self.samples) - 0.5
            matrix = cv2.getPerspectiveTransform(ground - np.float32((0, first)), np.float32(seen))
            fine = cv2.warpPerspective(
                road.pixels[first:last], matrix, (width, self.samples * (height - sky)), borderValue=110
            )
            frame = np.full((height, width), 205, np.uint8)
            frame[sky:] = cv2.resize(fine, (width, height - sky), interpolation=cv2.INTER_AREA)
            if self.bonnet:
                edge = height - round(self.bonnet * height)
                cv2.ellipse(frame, (width // 2, height), (width, height - edge), 0, 0, 360, 25, -1)
            yield cv2.cvtColor(cv2.add(frame, grain[(n := rng.integers(32)) : n + height]), cv2.COLOR_GRAY2RGB)


def distances(length, speed, rate, wait=0.0):
    """Return the distance at each frame. With `wait`, the vehicle brakes half way, stands that long, and starts."""
    times = np.arange(0, length / speed + (wait + 4 if wait else 0), 1 / rate)
    braking = length / 2 / speed - 2 + np.array((0, 4, 4 + wait, 8 + wait))
    speeds = np.interp(times, braking, (speed, 0, 0, speed)) if wait else np.full(len(times), speed)
    return np.concatenate(([0], speeds[:-1].cumsum() / rate))


def place_of(distance, radius=300.0):
    """Return the longitude and latitude of distances along a road that bends gently."""
    angle = np.asarray(distance) / radius
    return ORIGIN + radius * np.stack((1 - np.cos(angle), np.sin(angle)), -1) / METRES_PER_DEGREE


def fixes(along, rate, seed=0, drift=0.0, jitter=0.0, start=START):
    """Return a (time, longitude, latitude) for each second. `drift` is a slow error and `jitter` a quick one."""
    rng, seconds = np.random.default_rng(seed), np.arange(int(len(along) / rate) + 2)
    metres = np.interp(seconds * rate, [*range(len(along)), 1e6], [*along, along[-1] + 1e6 * (along[-1] - along[-2])])
    slow = [rng.normal(0, drift, 2)]
    for _ in seconds[1:]:
        slow.append(0.97 * slow[-1] + rng.normal(0, 0.243 * drift, 2))
    places = place_of(metres) + (np.array(slow) + rng.normal(0, jitter, (len(seconds), 2))) / METRES_PER_DEGREE
    return [(start + timedelta(seconds=int(second)), *place) for second, place in zip(seconds, places, strict=True)]


def gpx(points):
    rows = (f'<trkpt lat="{y:.7f}" lon="{x:.7f}"><time>{at:%Y-%m-%dT%H:%M:%SZ}</time></trkpt>\n' for at, x, y in points)
    return f'<gpx xmlns="http://www.topografix.com/GPX/1/1"><trk><trkseg>\n{"".join(rows)}</trkseg></trk></gpx>'


def write_drive(path, frames, rate, created=START):
    """Write an MP4 file with a creation time, which OpenCV leaves empty."""
    video = None
    for frame in frames:
        video = video or cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), rate, frame.shape[1::-1])
        video.write(frame)
    video.release()
    content = bytearray(path.read_bytes())
    at = content.rindex(b"mvhd") + 8
    content[at : at + 4] = int((created - datetime(1904, 1, 1, tzinfo=UTC)).total_seconds()).to_bytes(4)
    path.write_bytes(content)
    return path


def place_errors(distresses, cracks):
    """Return how many metres each distress lies from the nearest crack of its class, on the map."""
    return [
        min(np.hypot(*(place_of(c.middle) - found.place) * METRES_PER_DEGREE) for c in cracks if c.label == found.label)
        for found in distresses
        if any(c.label == found.label for c in cracks)
    ]

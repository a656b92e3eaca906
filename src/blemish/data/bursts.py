"""Finding bursts: frames of one part that rested in front of the camera.

A scene is a set of frames that differ only by noise, exposure and a shift. A place is a set of its frames with no
shift between them. A scene that moves no further than vibration explains is one part. A scene that turns up in many
places shows parts with no texture of their own, which only position, order and capture time can tell apart.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from blemish.core.arrays import Floats
from blemish.data.frames import Frames, thumbnail_noise
from blemish.data.neighbours import nearest_points
from blemish.data.texture import Texture, TextureMatch
from blemish.data.union_find import UnionFind

_DESCRIPTOR_SIDE = 16
_CANDIDATES = 3
_MOST_ROUNDS = 12

_VIBRATION = 4.6
"""The width in pixels of the square that a shaking scene stays in: two pixels to each side, and measuring error."""
_LEAST_FRAMES = 5
"""Fewer featureless parts than this can lie close together by chance."""
_LARGEST_SHARE = 0.4

_PAUSE_FACTOR = 4
_SHORTEST_PAUSE, _SHORTEST_PAUSE_IN_WHOLE_SECONDS, _LONGEST_INTERVAL = 0.3, 1.5, 10.0
_NEARBY_PAUSES = 3
_CHANGE_FACTOR = 2.5
_LARGEST_CHANGE = 0.45
"""The distance between two descriptors that correlate by 0.9."""


class _Clustering(NamedTuple):
    """The settings of one attempt to cluster a scene's places by position."""

    step: float
    """The distance in pixels that links two places."""
    least_places: int
    widest: float
    """The largest extent of a cluster, as a multiple of `_VIBRATION`."""
    least_share: float
    """The share of the scene's places that the clusters must hold between them."""


# Clusters that stand alone; dense ones, some of which overlap; and dense ones among scattered places.
_CLUSTERINGS = (_Clustering(4.0, 3, 1.0, 0.75), _Clustering(3.0, 8, 2.2, 0.85), _Clustering(2.3, 8, 1.0, 0.33))


def bursts(frames: Frames, times: Sequence[float | None]) -> list[list[int]]:
    """Divide the frames' indices into one list for each part. Most lists hold a single frame.

    The frames must be in the order of their names. `times` gives their capture times in seconds, where known.
    """
    parts = UnionFind(range(len(times)))
    by_size = defaultdict(list)
    for image, size in enumerate(frames.sizes):
        by_size[size].append(image)
    for images in by_size.values():
        if len(images) < 2:
            continue
        scenes = _Scenes(frames, images)
        found = [*scenes.places.subsets(), *_timed_bursts(scenes, times)]
        for scene in scenes.sets.subsets():
            found += _shaken_parts(scenes, sorted(scene))
        for members in found:
            parts.merge_all(images[member] for member in members)
    return sorted(map(sorted, parts.subsets()))


class _Scenes:
    """The images of one size, sorted into scenes (`sets`) and into the `places` where each scene lay still.

    Frames are numbered by their position in `images`.
    """

    def __init__(self, frames: Frames, images: list[int]) -> None:
        self.frames, self.images = frames, images
        count = len(images)
        self.sets, self.places = UnionFind(range(count)), UnionFind(range(count))
        self.positions = np.zeros((count, 2))
        """(N, 2): each frame's x and y in pixels, comparable only within a scene."""
        self.descriptors = np.empty((count, _DESCRIPTOR_SIDE**2), np.float32)
        """(N, 256): each frame at 16x16, with a mean of zero and unit length."""
        self._radius = np.empty(count)
        for index, image in enumerate(images):
            self.descriptors[index], self._radius[index] = self._descriptor(image)
        self._compared: set[tuple[int, int]] = set()
        for first, second in pairwise(range(count)):
            if self.distance(first, second) <= self._radius[first]:
                self._compare(first, second)
        self._join_nearest(self.places)
        if len(self.sets.subsets()) < len(self.places.subsets()):
            self._join_nearest(self.sets)

    def match(self, first: int, second: int) -> TextureMatch:
        """Compare the textures of two frames."""
        thumbnails, images = self.frames.thumbnails, self.images
        return TextureMatch(Texture(thumbnails[images[first]]), Texture(thumbnails[images[second]]))

    def distance(self, first: int, second: int) -> float:
        """Return the Euclidean distance between two frames' descriptors."""
        return cv2.norm(self.descriptors[first], self.descriptors[second])

    def _descriptor(self, image: int) -> tuple[Floats, float]:
        """Return an image's descriptor, and the distance by which noise and vibration could move it."""
        thumbnail = self.frames.thumbnails[image]
        small = cv2.resize(thumbnail.astype(np.float32), (_DESCRIPTOR_SIDE,) * 2, interpolation=cv2.INTER_AREA)
        small -= cv2.mean(small)[0]
        length = max(cv2.norm(small), 1e-9)
        slope = np.hypot(cv2.norm(small[1:], small[:-1]), cv2.norm(small[:, 1:], small[:, :-1]))
        move = max(0.15, 1.5 * _VIBRATION * _DESCRIPTOR_SIDE / min(self.frames.sizes[image]))
        noise = _DESCRIPTOR_SIDE * (0.3 + 0.5 * thumbnail_noise(thumbnail))
        return small.ravel() / length, min(0.8, float(np.hypot(noise, move * slope)) / length)

    def _join_nearest(self, sets: UnionFind[int]) -> None:
        """Compare each set with its nearest neighbours, in rounds, until no more merge.

        Each round searches one frame of every set, so a long burst cannot fill its own list of neighbours.
        """
        idle_rounds = 0
        for number in range(_MOST_ROUNDS):
            subsets = sets.subsets()
            # Single frames have had their turn after the first round. Larger sets try again with another frame.
            queries = [index for index, members in enumerate(subsets) if len(members) > 1 or number == 0]
            if len(subsets) < 2 or not queries or idle_rounds == 2:
                return
            representatives = [members[number % len(members)] for members in subsets]
            for first, second, distance in nearest_points(self.descriptors[representatives], queries, _CANDIDATES):
                if distance <= self._radius[representatives[first]] and not sets.connected(
                    representatives[first], representatives[second]
                ):
                    self._compare(representatives[first], representatives[second])
            idle_rounds += len(sets.subsets()) == len(subsets)

    def _compare(self, first: int, second: int) -> None:
        """Register two frames. Merge their scenes if they match, and their places too if there is no shift."""
        if (pair := (min(first, second), max(first, second))) in self._compared:
            return
        self._compared.add(pair)
        is_placed = self.sets.connected(first, second)
        if is_placed and np.abs(self.positions[first] - self.positions[second]).max() > 0.5:
            return
        if (offset := self.frames.offset(self.images[first], self.images[second])) is None:
            return
        if offset.is_still:
            self.places.merge(first, second)
        if not is_placed:
            correction = self.positions[first] + (offset.x, offset.y) - self.positions[second]
            if len(self.sets.members(first)) < len(self.sets.members(second)):
                self.positions[self.sets.members(first)] -= correction
            else:
                self.positions[self.sets.members(second)] += correction
            self.sets.merge(first, second)

    def within_vibration(self, members: Sequence[int], widths: float = 1.0) -> bool:
        """Say whether frames of one scene lie within `widths` times the extent of vibration."""
        # A thumbnail of a large image cannot place it to a pixel.
        limit = max(_VIBRATION, 0.006 * max(self.frames.sizes[self.images[0]]))
        return bool(np.ptp(self.positions[list(members)], axis=0).max() <= widths * limit)


def _shaken_parts(scenes: _Scenes, scene: list[int]) -> list[list[int]]:
    """Return the sets of a scene's frames that each show one part, moved by vibration."""
    places = sorted({scenes.places[frame] for frame in scene})
    if len(places) == 1:
        return []
    # Positions are measured from frame to frame, so their errors add up over a long burst.
    match = scenes.match(places[0], places[1])
    if scenes.within_vibration(scene, 1.5) and (not match.is_mostly_edges or match.shares_grain):
        return [scene]
    if scenes.within_vibration(scene):
        if _dominates_dataset(scenes, scene):
            return []
        if not _lay_still(scenes, places):
            return [scene]
    positions = scenes.positions[scene]
    # Von Neumann's ratio is near 1 for positions in random order, and less where neighbours stay together.
    ratio = np.mean(np.diff(positions, axis=0) ** 2) / max(2 * positions.var(0).mean(), 1e-9)
    if ratio < min(0.8, 1 - 2.5 / np.sqrt(len(scene))):
        return [run for run in _runs_by_name(scenes, scene) if len(run) >= _LEAST_FRAMES]
    return _clusters(scenes, places) or _sharing_grain(scenes, places)


def _sharing_grain(scenes: _Scenes, places: list[int]) -> list[list[int]]:
    """Join nearby places whose grain matches. Grain too faint to separate scenes may still separate parts."""
    parts = UnionFind(places)
    for first, second, _ in nearest_points(scenes.positions[places], range(len(places)), _CANDIDATES + 1):
        pair = places[first], places[second]
        if not parts.connected(*pair) and scenes.match(*pair).shares_grain:
            parts.merge(*pair)
    return parts.subsets()


def _clusters(scenes: _Scenes, places: list[int]) -> list[list[int]]:
    """Return the clusters of places that lie closer together than parts dropped at random would."""
    neighbours = list(nearest_points(scenes.positions[places], range(len(places)), 8))
    for step, least_places, widest, least_share in _CLUSTERINGS:
        clusters = UnionFind(places)
        for first, second, distance in neighbours:
            if distance <= step:
                clusters.merge(places[first], places[second])
        found = [
            cluster
            for cluster in clusters.subsets()
            if len(cluster) >= least_places
            and scenes.within_vibration(cluster, widest)
            and not _lay_still(scenes, cluster)
        ]
        if len(found) > 1 and sum(map(len, found)) > least_share * len(places):
            return found
    return []


def _lay_still(scenes: _Scenes, places: list[int]) -> bool:
    """Say whether there are a few places with several frames each, which vibration would not produce."""
    return len(places) <= 3 and all(len(scenes.places.members(place)) >= 3 for place in places)


def _dominates_dataset(scenes: _Scenes, scene: list[int]) -> bool:
    """Say whether a scene is much of the data, with no other long burst to show that parts were filmed.

    Such a scene is how every good part looks in its fixture, and not one part.
    """
    if len(scene) <= _LARGEST_SHARE * len(scenes.frames.sizes):
        return False
    long = max(2, min(len(scene) / 4, 2 * _LEAST_FRAMES))
    return sum(len(other) >= long for other in scenes.sets.subsets()) == 1


def _runs_by_name(scenes: _Scenes, scene: list[int]) -> Iterator[list[int]]:
    """Cut a scene into runs of frames where other images come between, where it jumps, or comes to rest anew."""

    def rests(*frames: int) -> bool:
        return all(frame in scenes.places and scenes.places.connected(frame, frames[0]) for frame in frames)

    runs = [scene[:1]]
    for last, frame in pairwise(scene):
        is_moved = rests(last, last - 1, last - 2) and rests(frame, frame + 1, frame + 2) and not rests(last, frame)
        if frame != last + 1 or is_moved or not scenes.within_vibration((last, frame)):
            runs.append([])
        runs[-1].append(frame)
    while runs:
        if scenes.within_vibration(run := runs.pop()):
            yield run
            continue
        # Two parts that came to rest close together: cut where the mean position changes most.
        positions, before = scenes.positions[run], np.arange(1, len(run))
        drift = (positions - positions.mean(0)).cumsum(0)[:-1]
        cut = 1 + int(np.argmax((drift**2).sum(1) / (before * before[::-1])))
        runs += run[:cut], run[cut:]


def _timed_bursts(scenes: _Scenes, times: Sequence[float | None]) -> Iterator[Sequence[int]]:
    """Yield the shots between two pauses that change far less from one to the next than they do across a pause.

    A line that runs without pauses gives no such evidence, and one that runs in batches changes as much within a
    batch as between two.
    """
    timed = {frame: time for frame, image in enumerate(scenes.images) if (time := times[image]) is not None}
    runs = _runs_by_time(timed)
    if len(runs) < 2:
        return
    across = [scenes.distance(before[-1], after[0]) for before, after in pairwise(runs)]
    for number, run in enumerate(runs):
        if len({scenes.sets[frame] for frame in run}) == 1 and scenes.within_vibration(run):
            yield run
            continue
        usual = np.median(across[max(0, number - _NEARBY_PAUSES) : number + _NEARBY_PAUSES])
        limit = min(_LARGEST_CHANGE, float(usual) / _CHANGE_FACTOR)
        similar = [pair for pair in pairwise(run) if scenes.distance(*pair) <= limit]
        # Among the many parts of a batch, a few follow their likeness by chance.
        if 3 * len(similar) >= 2 * (len(run) - 1):
            yield from similar


def _runs_by_time(times: dict[int, float]) -> list[list[int]]:
    """Sort frames by capture time, and cut them where the camera waited much longer than its usual interval."""
    if len(times) < 2:
        return []
    order = sorted(times, key=times.__getitem__)
    gaps = np.diff([times[frame] for frame in order])
    shortest = _SHORTEST_PAUSE if (gaps % 1).any() else _SHORTEST_PAUSE_IN_WHOLE_SECONDS
    pause = np.clip(_PAUSE_FACTOR * np.percentile(gaps, 25), shortest, _LONGEST_INTERVAL)
    return [run.tolist() for run in np.split(np.array(order), np.flatnonzero(gaps > pause) + 1)]

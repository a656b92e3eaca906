"""Take the jumps and the jitter out of a GPS track."""

import numpy as np

from blemish.core.arrays import Floats

_ACCELERATION = 1.5
"""A vehicle's usual change of speed within a second, in metres a second."""
_HARDEST_ACCELERATION = 8.0
_LEAST_JUMP = 10.0


def smoothed(times: Floats, points: Floats) -> tuple[Floats, Floats, float]:
    """Return the times and (N, 2) points in metres without jumps and jitter, and the jitter's standard deviation.

    Most receivers smooth their own output. The jitter is measured, so that such a track stays almost as it is.
    """
    jitter = 0.0
    for _ in range(3 if len(times) > 8 else 0):
        before, after = np.diff(times)[:-1], np.diff(times)[1:]
        expected = (points[:-2] * after[:, None] + points[2:] * before[:, None]) / (before + after)[:, None]
        detours = np.hypot(*(points[1:-1] - expected).T)
        jitter = float(np.median(detours)) / 1.44  # the median detour for a standard deviation of 1
        excess = np.pad(detours - max(_LEAST_JUMP, 6 * jitter) - _HARDEST_ACCELERATION / 2 * before * after, 2)
        is_kept = excess[1:-1] <= np.maximum(0, np.maximum(excess[:-2], excess[2:]))
        times, points = times[is_kept], points[is_kept]
    return times, _kalman_smoothed(times, points, max(jitter, 0.01)), jitter


def _kalman_smoothed(times: Floats, points: Floats, jitter: float) -> Floats:
    """Run a Kalman filter of constant velocity forwards, and the Rauch-Tung-Striebel smoother backwards."""
    state, spread = np.array((points[0], (0, 0))), np.diag((jitter**2, 1e4))
    history = []
    for step, point in zip(np.diff(times).tolist(), points[1:], strict=True):
        motion = np.array(((1, step), (0, 1)))
        noise = _ACCELERATION**2 * np.array(((step**3 / 3, step**2 / 2), (step**2 / 2, step)))
        predicted, widened = motion @ state, motion @ spread @ motion.T + noise
        history.append((state, predicted, np.linalg.solve(widened, motion @ spread).T))
        gain = widened[:, :1] / (widened[0, 0] + jitter**2)
        state, spread = predicted + gain * (point - predicted[0]), widened - gain * widened[0]
    path = [state[0]]
    for filtered, predicted, gain in reversed(history):
        state = filtered + gain @ (state - predicted)
        path.append(state[0])
    return np.array(path[::-1])

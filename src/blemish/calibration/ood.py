"""Fitting the statistics of the training images that the out-of-distribution check compares with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np

from blemish.core.arrays import Floats, Pixels
from blemish.core.card import OodStatistics
from blemish.core.jpeg import saved_again
from blemish.core.threads import map_ahead
from blemish.inference.engine import Engine
from blemish.inference.ood import blank_shares, brightness, compressed, sharpness

_FOLDS = 5
_RIDGE = 0.005
_LEAST_SPREAD = 0.02
_USUAL_SHARE = 0.95
_MARGIN = 1.5
_BLANK_MARGIN = 0.03
_DARKER, _BRIGHTER = 0.6, 1.35
"""Training changes brightness by a quarter either way; these go a little further."""


@dataclass(frozen=True)
class TrainingViews:
    """Training images as the network sees them, in a fixed random order."""

    pixels: list[Pixels]
    groups: list[str]
    per_image: int = 1
    """How many tiles an image is cut into."""


def fit_ood_statistics(engine: Engine, training: TrainingViews) -> OodStatistics:
    """Fit a Gaussian to the views' features, and set its limit by cross-validation over their groups."""
    views, groups = training.pixels, training.groups
    rng, varied = np.random.default_rng(0), slice(len(views) // 3 + 1)
    shown = [*views, *(_harmlessly_changed(view, rng) for view in views[varied])]
    features = compressed(np.array(list(map_ahead(lambda view: engine.run(view, one_core=True)[-1], shown)), float))
    folds = np.unique([*groups, *groups[varied]], return_inverse=True)[1] % _FOLDS
    distances = []
    for fold in np.unique(folds):
        mean, whitening = _gaussian(features[folds != fold] if folds.any() else features)
        distances += (((features[folds == fold] - mean) @ whitening.T) ** 2).sum(1).tolist()
    mean, whitening = _gaussian(features)
    whitening /= np.sqrt(max(_MARGIN * np.quantile(distances, _USUAL_SHARE), 1.0))
    levels = [float(brightness(view)) for view in views]
    sharpnesses = [sharpness(view) for view in views[:100]]
    return OodStatistics(
        mean=mean.round(5).tolist(),
        whitening=whitening.round(5).tolist(),
        brightness=(round(_DARKER * min(levels), 1), round(_BRIGHTER * max(levels) + 1, 1)),
        least_sharpness=round(float(np.quantile(sharpnesses, 0.02)), 5),
        most_blank=blank_limits(shown),
    )


def blank_limits(views: Sequence[Pixels]) -> tuple[float, float, float, float]:
    """Return how much of a view may be blank in each way: a little more than in nearly all of these."""
    shares = np.concatenate([blank_shares(view[None]) for view in views])
    low, high = np.quantile(shares, (0.5, 0.995), axis=0)
    # Where the shares vary, the next view may exceed the largest so far, and the more so the fewer there were.
    black, white, plain, soft = (
        (high + (high - low) * 10 / np.sqrt(len(views) + 100) / 2 + _BLANK_MARGIN).round(3).tolist()
    )
    return black, white, plain, soft


def _harmlessly_changed(view: Pixels, rng: np.random.Generator) -> Pixels:
    """Relight a view and perhaps recompress it, so that an ageing lamp or a saved file is not out of distribution."""
    relit = cast(Pixels, cv2.convertScaleAbs(view, alpha=rng.uniform(0.8, 1.2)))
    return relit if rng.random() < 0.5 else saved_again(relit, int(rng.integers(70, 96)))


def _gaussian(features: Floats) -> tuple[Floats, Floats]:
    """Return the mean, (F,), and the whitening matrix, (F, F), of features, (N, F)."""
    mean, spread = features.mean(0), np.hypot(features.std(0), _LEAST_SPREAD)
    standard = (features - mean) / spread
    correlation = standard.T @ standard / len(features) + _RIDGE * np.eye(len(mean))
    # Triangular, so that half of it is stored as zeros.
    return mean, np.tril(np.linalg.inv(np.linalg.cholesky(correlation))) / spread

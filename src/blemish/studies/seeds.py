"""Means over a few seeds, and whether two of them differ by more than chance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit


class Estimate(NamedTuple):
    """A value with the margin of its 95% interval."""

    value: float
    margin: float | None
    """Half the 95% interval; None for a single run."""

    @property
    def excludes_zero(self) -> bool:
        """Whether the interval is known and lies wholly on one side of zero."""
        return self.margin is not None and abs(self.value) > self.margin


def mean_estimate(values: Sequence[float]) -> Estimate:
    """Return the mean of the values, with Student's 95% interval."""
    count = len(values)
    margin = float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / count**0.5) if count > 1 else None
    return Estimate(float(np.mean(values)), margin)


def difference(
    values: Sequence[float], baseline: Sequence[float], comparisons: int = 1, grain: float = 0.0
) -> Estimate:
    """Return the difference of two means with Welch's interval, widened by Bonferroni's rule for `comparisons`.

    `grain` is the least spread to assume: seeds that happen to agree to the last image are not free of noise.
    """
    gap = float(np.mean(values) - np.mean(baseline))
    counts = np.array((len(values), len(baseline)))
    if counts.min() < 2:
        return Estimate(gap, None)
    variances = np.array([max(np.var(runs, ddof=1), grain**2, 1e-24) for runs in (values, baseline)]) / counts
    freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    return Estimate(gap, float(stdtrit(freedom, 1 - 0.025 / comparisons) * variances.sum() ** 0.5))

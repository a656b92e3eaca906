import pytest
from scipy import stats

from blemish.studies.seeds import difference, mean_estimate


def test_intervals_over_seeds_equal_scipys():
    first, second = [0.71, 0.75, 0.74], [0.60, 0.69, 0.62, 0.66]
    for ours, theirs in (
        (mean_estimate(first), stats.ttest_1samp(first, 0).confidence_interval()),
        (difference(first, second, 5), stats.ttest_ind(first, second, equal_var=False).confidence_interval(0.99)),
    ):
        assert (ours.value - ours.margin, ours.value + ours.margin) == pytest.approx(tuple(theirs))

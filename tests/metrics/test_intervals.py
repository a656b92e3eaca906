import numpy as np
import pytest
from scipy.stats import beta, binomtest

from blemish.metrics.intervals import bootstrap, exact_bound, parts_to_promise, wilson


@pytest.mark.parametrize(("hits", "count"), [(0, 12), (1, 9), (7, 200), (120, 3000)])
def test_the_bound_equals_scipys(hits, count):
    assert exact_bound(hits, count) == pytest.approx(beta.ppf(0.95, hits + 1, count - hits))


def test_parts_needed_for_a_promise():
    assert [parts_to_promise(target, 0, 0) for target in (0.02, 0.01, 0.001)] == [149, 299, 2995]
    assert [parts_to_promise(*case) for case in ((0.02, 0, 100), (0.02, 0, 149), (0.05, 1, 20))] == [49, 0, 73]


@pytest.mark.parametrize(("hits", "count"), [(0, 20), (7, 20), (20, 20), (844, 849)])
def test_wilson_equals_scipy(hits, count):
    assert wilson(hits / count, count) == pytest.approx(tuple(binomtest(hits, count).proportion_ci(method="wilson")))


def test_intervals_count_groups_and_never_collapse():
    right = np.repeat(np.arange(20) < 15, 6)

    def width(values, groups):
        low, high = bootstrap(lambda w: {"x": np.average(values, weights=w)}, groups, len(values))["x"]
        return high - low

    assert width(right, np.repeat(np.arange(20), 6)) > 1.8 * width(right, np.arange(120))
    assert width(np.ones(120), np.arange(120)) > 0.02

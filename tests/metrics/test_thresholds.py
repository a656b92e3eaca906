import numpy as np
import pytest
from scipy.stats import binom

from blemish.metrics.thresholds import expected_high_cut, low_cut


@pytest.mark.parametrize(("parts", "target"), [(59, 0.05), (200, 0.03), (1000, 0.02), (40, 0.3)])
def test_a_cut_is_the_highest_order_statistic_that_keeps_the_target(parts, target):
    below, ceiling = low_cut(range(parts), parts, target)
    assert binom.cdf(below, parts, target) <= 0.05 < binom.cdf(below + 1, parts, target) and ceiling <= target


def test_a_model_without_defects_reviews_its_share_of_good_parts():
    draws = np.random.default_rng(0).random((1500, 39)).tolist()
    assert np.mean([expected_high_cut(risks, 0.05) for risks in draws]) == pytest.approx(0.95, abs=0.004)

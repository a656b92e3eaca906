import numpy as np
import pytest
from scipy import stats

from blemish.metrics.paired import paired_interval


@pytest.mark.parametrize("count", [5, 20, 60])
def test_the_interval_covers_the_true_difference_at_least_95_times_in_100(count):
    tables = np.array([(up, down, count - up - down) for up in range(count + 1) for down in range(count + 1 - up)])
    low, high = np.array([paired_interval(up, down, count) for up, down, _ in tables.tolist()]).T
    shares = (0.001, 0.01, 0.03, 0.06, 0.1, 0.2, 0.45)
    for up in shares:
        for down in shares:
            chances = stats.multinomial.pmf(tables, count, (up, down, 1 - up - down))
            assert chances[(low <= up - down) & (up - down <= high)].sum() >= 0.95


def test_it_shows_a_difference_only_where_mcnemars_exact_test_does():
    for up in range(1, 30):
        for down in range(up + 1):
            if paired_interval(up, down, 100)[0] > 0:
                assert stats.binomtest(up, up + down).pvalue < 0.05
    assert paired_interval(6, 0, 100)[0] > 0


def test_it_keeps_a_width_when_no_part_differs_and_stays_within_one():
    low, high = paired_interval(0, 0, 60)
    assert low == -high and stats.binomtest(0, 60).proportion_ci().high < high < 0.1
    assert paired_interval(7, 0, 7)[1] == 1 and paired_interval(0, 7, 7)[0] == -1

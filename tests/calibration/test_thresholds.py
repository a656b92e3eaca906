import numpy as np
import pytest
from conftest import CARD
from scipy.stats import norm

from blemish.calibration.parts import JudgedPart, evidence_of
from blemish.calibration.thresholds import ceilings_in_words, with_thresholds
from blemish.core.card import Evidence
from blemish.metrics.thresholds import high_cut, low_cut


def test_an_allowance_for_escapes_never_passes_a_clear_defect():
    evidence = Evidence([0.01] * 50, np.linspace(0.9, 1, 50).tolist(), 50, 50)
    limits = with_thresholds(CARD, evidence, 0.2, 0.02).thresholds
    assert (limits.pass_below, limits.fail_from) == (0.5, 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(("parts", "shots", "target"), [(200, 1, 0.03), (60, 5, 0.1), (8, 20, 0.05)])
@pytest.mark.parametrize("correlation", [0.5, 1.0])
def test_true_rates_stay_under_the_ceilings_in_simulation(parts, shots, target, correlation):
    rng, held = np.random.default_rng(0), []
    for _ in range(150):
        # Each shot's risk is uniform, so a threshold's true rates are known exactly.
        latent = correlation**0.5 * rng.normal(size=(2, parts, 1))
        risks = norm.cdf(latent + (1 - correlation) ** 0.5 * rng.normal(size=(2, parts, shots)))
        judged = [JudgedPart(bool(k), r, "review", True, f"{k}-{p}") for (k, p, _), r in np.ndenumerate(risks)]
        limits = with_thresholds(CARD, evidence_of(judged), target, target).thresholds
        by_image = low_cut(risks[1].ravel().tolist(), parts, target)  # as format-1 files hold it
        assert min(0.5, by_image.threshold) <= limits.pass_below
        held.append((limits.pass_below <= limits.escape_ceiling, 1 - limits.fail_from <= limits.overkill_ceiling))
    assert (np.mean(held, 0) >= 0.9).all()
    assert (limits.escape_ceiling <= target) == (parts > 8) == (limits.more_defective_parts == 0)


def test_tied_risks_never_pass_more_than_is_allowed():
    assert low_cut([0.0] * 30 + [0.9] * 170, 200, 0.05).threshold == 0
    assert high_cut([0.7] * 200, 200, 0.05).threshold > 0.7
    card = with_thresholds(CARD, Evidence([0.0] * 9, [0.0] * 30 + [0.9] * 170, 9, 200), 0.05, 0.02)
    assert "No good validation part would pass" in ceilings_in_words(card)[-1]

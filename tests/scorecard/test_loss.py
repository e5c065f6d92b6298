import numpy as np
import pytest

from rareselect.scorecard.loss import ZeroOneLoss


@pytest.mark.parametrize("cap", [None, 0.0, 2.0])
@pytest.mark.parametrize("scale", [1, 0.37, 1000])
def test_scans_equal_trying_every_intercept(cap, scale):
    rng = np.random.default_rng(0)
    score = rng.integers(-4, 5, 40) * float(scale)
    event = rng.random(40) < 0.4
    loss = ZeroOneLoss(rng.random(40) * event, rng.random(40) * ~event, cap)
    flags = (rng.random((40, 3)) < 0.5) * 1.0
    points = np.array([-3, 1, 2])

    def least(total):
        flagged = total > np.r_[np.ceil(total), total.min() // 1 - 1][:, None]
        alarms = flagged @ loss.alarm
        return (alarms + ~flagged @ loss.miss)[alarms <= (np.inf if cap is None else cap)].min()

    assert loss.value(score + loss.best_intercept(score)) == pytest.approx(least(score))
    expected = [[least(score + p * flag) for flag in flags.T] for p in points]
    np.testing.assert_allclose(loss.scan_flags(score, flags, points), expected)

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import log_expit

from rareselect.evaluation.alternatives import row_losses


def test_the_linear_loss_is_the_squared_error():
    assert row_losses("linear", np.array([0.5, -2.0]), np.array([0.0, 1.0])).tolist() == [0.25, 9]


def test_the_log_loss_is_scipys_even_where_exp_overflows():
    odds, label = np.tile([-1e4, -30.0, 0.0, 2.0, 1e4], 2), np.repeat([0.0, 1.0], 5)
    expected = -log_expit(np.where(label == 1, odds, -odds))
    assert_allclose(row_losses("logistic", odds, label), expected, rtol=1e-12)

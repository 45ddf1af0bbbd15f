import math

import numpy as np
import pytest
import torch
from scipy import stats

from skdtm.nn import DISTRIBUTIONS, interval_log_prob

SCIPY = {
    "logistic": stats.logistic,
    "normal": stats.norm,
    "cloglog": stats.gumbel_l,
    "loglog": stats.gumbel_r,
}
pytestmark = pytest.mark.parametrize("name", SCIPY)


def test_distribution_matches_scipy(name):
    ours, theirs = DISTRIBUTIONS[name], SCIPY[name]
    z = torch.linspace(-25, 25, 101, dtype=torch.float64)
    for function in ("cdf", "sf", "pdf"):
        expected = getattr(theirs, f"log{function}")(z.numpy())
        np.testing.assert_allclose(
            getattr(ours, f"log_{function}")(z), expected, atol=1e-12
        )
    p = torch.linspace(0.01, 0.99, 9, dtype=torch.float64)
    np.testing.assert_allclose(ours.quantile(p), theirs.ppf(p), atol=1e-12)
    slope = torch.autograd.grad(ours.log_pdf(z.requires_grad_()).sum(), z)[0]
    np.testing.assert_allclose(ours.score(z.detach()), slope, atol=1e-12)


def test_intervals_match_scipy(name):
    lower = np.array([-np.inf, -np.inf, -2, -0.5, 0.3, 1])
    upper = np.array([np.inf, -1, -1, 0.5, 1.5, np.inf])
    ours = interval_log_prob(torch.tensor(lower), torch.tensor(upper), name).exp()
    np.testing.assert_allclose(ours, SCIPY[name].cdf(upper) - SCIPY[name].cdf(lower))


@pytest.mark.parametrize("centre", [-200.0, -25.0, 25.0, 200.0])
def test_float32_gradient_points_home_from_far_tails(name, centre):
    shift = torch.full((2,), centre, requires_grad=True)
    lower = torch.tensor([-0.5, -0.5 if centre > 0 else -math.inf])
    upper = torch.tensor([0.5, math.inf if centre > 0 else 0.5])
    log_prob = interval_log_prob(lower + shift, upper + shift, name)
    log_prob.sum().backward()
    assert log_prob.isfinite().all()
    assert shift.grad.isfinite().all()
    assert (shift.grad * np.sign(centre) < -0.9).all()

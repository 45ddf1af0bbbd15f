import numpy as np
import pytest
import torch
from scipy.interpolate import BPoly

from skdtm.nn.transformation._bernstein import LogTimeBasis

BASIS = LogTimeBasis(order=4, first=10.0, last=1000.0)
# Flat at both ends, where a tangent would never reach an outer level.
THETA = torch.tensor([-3, -3, 0.5, 1, 1], dtype=torch.float64)
TIMES = torch.tensor([0.1, 9, 11, 80, 500, 800, 1e5], dtype=torch.float64)


def test_polynomial_within_the_data_and_chord_beyond():
    polynomial = BPoly(THETA[:, None], np.log([10, 1000]))
    h = BASIS.values(TIMES) @ THETA
    np.testing.assert_allclose(h[2:-1], polynomial(np.log(TIMES[2:-1].numpy())))
    np.testing.assert_allclose(h[[0, -1]], [-7, 5])


def test_slopes_are_derivatives_in_time():
    step = 1e-5 * TIMES
    rise = BASIS.values(TIMES + step) - BASIS.values(TIMES - step)
    expected = rise / (2 * step[:, None])
    np.testing.assert_allclose(BASIS.slopes(TIMES), expected, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("level", [0.0, -0.4])
def test_solve_inverts_the_transformation_with_a_true_gradient(level):
    rows = THETA - (BASIS.values(TIMES) @ THETA)[:, None] + level
    np.testing.assert_allclose(BASIS.solve(rows, level).exp(), TIMES, rtol=1e-10)
    rows.requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x: BASIS.solve(x, level), rows, eps=1e-6, atol=1e-4
    )

import numpy as np
import pytest
import torch
from scipy.optimize import approx_fprime

from skdtm.nn.fusion._notears import CausalGraph, acyclicity, correlation


def correlate(*columns):
    return correlation(torch.tensor(np.column_stack(columns)))


def test_acyclicity_and_its_gradient():
    weights = np.random.default_rng(0).normal(0, 0.5, (4, 4))
    assert acyclicity(np.triu(weights, 1))[0] == pytest.approx(0, abs=1e-12)
    assert acyclicity(1 - np.eye(2))[0] == pytest.approx(2 * np.cosh(1) - 2)
    numeric = approx_fprime(weights.ravel(), lambda w: acyclicity(w.reshape(4, 4))[0])
    np.testing.assert_allclose(acyclicity(weights)[1].ravel(), numeric, atol=1e-5)


def test_planted_parents_are_found_in_any_units():
    rng = np.random.default_rng(0)
    a, b, idle, noise, residual = rng.normal(size=(5, 5000))
    bystander, outcome = a + noise, a - b + residual
    graph = CausalGraph(0, 4, 1, 0.2)
    edges = graph.solve(correlate(a, b, bystander, idle, outcome))
    np.testing.assert_allclose(
        edges[:, 4], np.array([1, -1, 0, 0, 0]) / 3**0.5, atol=0.05
    )
    assert (edges[0, 2] != 0) != (edges[2, 0] != 0)
    assert graph.schedule[2] <= 1e-8
    assert graph.noise.tolist() == [False, False, True, True]
    rescaled = correlate(1000 * a + 7, b, bystander / 1000, idle, outcome)
    np.testing.assert_allclose(
        CausalGraph(0, 4, 1, 0.2).solve(rescaled), edges, atol=1e-3
    )


@pytest.mark.parametrize("weight", [0.0, 0.2])
def test_graph_is_acyclic_even_without_the_constraint(weight):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 1)) + rng.normal(size=(300, 7))
    edges = CausalGraph(1, 5, 1, weight).solve(correlate(values))
    assert edges.any()
    assert not np.linalg.matrix_power(np.abs(edges), 7).any()
    assert not edges[-1].any()
    assert not edges[:, 0].any()


def test_only_the_factor_that_carries_the_site_is_noise():
    rng = np.random.default_rng(0)
    cause, blur, residual = rng.normal(size=(3, 5000))
    outcome = 2 * cause + residual > 0
    site = outcome == (rng.random(5000) < 0.85)
    graph = CausalGraph(1, 2, 1, 0.2)
    correlations = correlate(site, cause, site + 0.5 * blur + 0.5 * outcome, outcome)
    graph.step(correlations)
    assert correlations[0, 1] > 0.4  # the true cause goes with the site too
    assert graph.edges[2, 3] > 0.05  # and the carrier is a parent of the outcome
    assert graph.noise.tolist() == [False, True]

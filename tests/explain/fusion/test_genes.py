import numpy as np

from skdtm.explain import (
    GeneExplainer,
)


def test_masks_find_the_drivers_and_their_edges(model, new):
    genes = GeneExplainer(model).explain(new.frame)
    assert set(genes.features.mean().nlargest(4).index) <= set(new.truth.drivers)
    assert genes.details["log_odds_change"].median() < 0.2
    edges = GeneExplainer(model, over="edges").explain(new.frame).features
    assert edges.mean().nlargest(4).index.str.endswith(new.truth.pathway).all()
    alone = GeneExplainer(model).explain(new.frame[3:4]).features
    np.testing.assert_allclose(alone, genes.features[3:4], atol=0.05)

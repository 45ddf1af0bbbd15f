import numpy as np
import pytest
from imblearn.over_sampling import RandomOverSampler

from skdtm._training import Split, count_once, link_rows


def test_rows_are_linked_through_any_chain_of_keys():
    units = link_rows(5, [["a", "a", "b", None, None], [1, 2, 2, np.nan, 3]])
    assert units[0] == units[1] == units[2]
    assert len(set(units)) == 3


def test_split_is_stratified_and_keeps_units_whole():
    units = np.repeat(np.arange(101), 2)
    strata = np.repeat([0] * 80 + [1] * 20 + [2], 2)
    split = Split(units, strata, np.random.default_rng(0).random(len(units)))
    held_out = split.validation(0.25)
    assert np.bincount(strata[held_out], minlength=3).tolist() == [40, 10, 0]
    assert not set(units[held_out]) & set(units[~held_out])
    folds = split.folds(4)
    assert (folds[::2] == folds[1::2]).all()
    assert np.bincount(folds[strata == 1]).tolist() == [10] * 4


@pytest.mark.parametrize("n_patterns", [4, 300, 10**9])
def test_only_the_copies_of_an_oversampler_are_dropped(n_patterns):
    rng = np.random.default_rng(0)
    patterns = rng.integers(n_patterns, size=(1000, 1))
    classes = rng.choice(3, 1000, p=[0.1, 0.7, 0.2])
    by_site = np.lexsort((classes, np.arange(1000) // 500))
    for order in (np.arange(1000), np.argsort(classes), by_site):
        assert count_once(patterns[order, 0], classes[order]).mean() > 0.99
    more, labels = RandomOverSampler(random_state=0).fit_resample(patterns, classes)
    kept = labels[count_once(more[:, 0], labels)]
    np.testing.assert_allclose(np.bincount(kept), np.bincount(classes), atol=4)

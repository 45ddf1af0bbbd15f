import numpy as np

from skdtm._training import Split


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

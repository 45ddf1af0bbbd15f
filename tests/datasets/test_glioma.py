import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sksurv.linear_model import CoxPHSurvivalAnalysis

from skdtm.datasets import make_glioma_cohort
from skdtm.exceptions import DataError


def test_cox_regression_recovers_the_stated_hazards():
    cohort = make_glioma_cohort(1500, shape=(12, 12, 12), sequences=[], random_state=0)
    frame, truth = cohort.frame, cohort.truth
    X = np.column_stack([frame["age"], truth.tumour_size])
    age, tumour = CoxPHSurvivalAnalysis().fit(X, cohort.target).coef_
    assert np.exp(age) == pytest.approx(truth.hazard_ratios["age"], abs=0.008)
    assert tumour == pytest.approx(truth.tumour_effect, abs=0.1)
    assert (truth.time < truth.median).mean() == pytest.approx(0.5, abs=0.04)
    assert ((frame["time"] == truth.time) == frame["event"]).all()


@pytest.mark.parametrize("share", [0, 0.4, 0.8])
def test_the_share_censored_is_as_asked(share):
    cohort = make_glioma_cohort(50, sequences=[], censoring=share, random_state=0)
    assert (~cohort.target["event"]).mean() == share


def test_files_hold_the_same_cohort_as_memory(tmp_path):
    in_memory = make_glioma_cohort(3, random_state=0)
    frame = make_glioma_cohort(3, folder=tmp_path, random_state=0).frame
    pd.testing.assert_series_equal(frame["time"], in_memory.frame["time"])
    flair, seg = (
        nib.load(frame[name].iloc[1]).get_fdata() for name in ("flair", "seg")
    )
    np.testing.assert_array_equal(seg > 0, in_memory.truth.masks[1])
    assert flair[seg == 2].mean() > 180


def test_unknown_sequences_are_refused():
    with pytest.raises(DataError, match="t1ce"):
        make_glioma_cohort(sequences=["dwi"])

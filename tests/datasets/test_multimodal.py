import numpy as np
import pytest
import statsmodels.api as sm

from skdtm import read_cohort
from skdtm.datasets import make_multimodal_cohort


def test_planted_effects_are_recovered_and_the_site_follows_the_outcome():
    cohort = make_multimodal_cohort(
        3000, shape=(4, 4, 4), site_shortcut=-0.6, random_state=0
    )
    frame, size, activity = (
        cohort.frame,
        cohort.truth.lesion_size,
        cohort.truth.activity,
    )
    causes = np.c_[size, activity, size * activity, frame["age"] / 11, frame["marker"]]
    fit = sm.Logit(frame["outcome"].to_numpy(), sm.add_constant(causes)).fit(disp=0)
    assert (abs(fit.params[1:] - cohort.truth.effects) < 3 * fit.bse[1:]).all()
    agree = (frame["site"] == "B") == frame["outcome"]
    assert agree.mean() == pytest.approx(0.2, abs=0.03)
    related = frame.filter(like="_rna").corrwith(activity) > 0.5
    assert (
        related[related].index.str.removesuffix("_rna").tolist() == cohort.truth.drivers
    )


@pytest.mark.filterwarnings("ignore::skdtm.exceptions.DataWarning")
def test_folder_reads_back_with_the_same_gaps(tmp_path):
    made = make_multimodal_cohort(
        12, shape=(6, 6, 6), folder=tmp_path, missing_rate=0.3, random_state=0
    ).frame
    images = {"scan": "{participant_id}/scan.nii.gz"}
    read = read_cohort(tmp_path / "participants.tsv", images=images)
    assert made["scan"].isna().any()
    np.testing.assert_array_equal(read[made.columns].isna(), made.isna())

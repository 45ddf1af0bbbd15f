import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from skdtm.exceptions import DataError
from skdtm.metrics import auc_interval, delong_test


@pytest.fixture
def scores():
    rng = np.random.default_rng(0)
    y = rng.random(120) < 0.4
    shared = rng.normal(size=120)
    return y, (y + shared).round(1), (0.5 * y + shared + rng.normal(size=120)).round()


def test_interval_equals_a_loop_over_the_same_draws(scores):
    y, score, _ = scores
    draws = np.random.default_rng(3).integers(len(y), size=(100, len(y)))
    loop = [roc_auc_score(y[rows], score[rows]) for rows in draws]
    expected = (roc_auc_score(y, score), *np.quantile(loop, [0.025, 0.975]))
    assert auc_interval(y, score, 100, random_state=3) == pytest.approx(expected)


def test_delong_equals_its_definition_over_all_pairs(scores):
    y, a, b = scores
    wins = [(np.sign(s[y][:, None] - s[~y]) + 1) / 2 for s in (a, b)]
    gap = wins[0] - wins[1]
    variance = gap.mean(1).var(ddof=1) / y.sum() + gap.mean(0).var(ddof=1) / (~y).sum()
    z = gap.mean() / np.sqrt(variance)
    result = delong_test(y, a, b)
    assert (result.z, result.p) == pytest.approx((z, 2 * stats.norm.sf(abs(z))))
    assert result.auc_b.value == pytest.approx(roc_auc_score(y, b))


def test_delong_matches_r(shared_data):
    values = json.loads((shared_data.parent / "reference/values.json").read_text())
    expected = values["soop"]["delong_mrs_above_2"]
    table = pd.read_csv(shared_data / "soop/participants.tsv", sep="\t")
    masks = {path.name for path in (shared_data / "soop/lesions").iterdir()}
    table = table[("bwsr" + table["participant_id"] + "_lesion.nii.gz").isin(masks)]
    table = table.dropna(subset="gs_rankin_6isdeath")
    age = table["age"].str.rstrip("+").astype(float)
    result = delong_test(table["gs_rankin_6isdeath"] > 2, table["nihss"], age)
    assert result.auc_a == pytest.approx(
        (expected["auc_nihss"], *expected["ci_nihss"]), abs=1e-8
    )
    assert result.auc_b.value == pytest.approx(expected["auc_age"], abs=1e-8)
    assert (result.z, result.p) == pytest.approx((expected["z"], expected["p"]), 1e-7)


def test_copies_of_a_patient_add_no_evidence(scores):
    copies = [values.repeat(3) for values in scores]
    groups = np.arange(120).repeat(3)
    assert delong_test(*copies, groups=groups).z == pytest.approx(
        delong_test(*scores).z
    )
    assert auc_interval(*copies[:2], groups=groups) == pytest.approx(
        auc_interval(*scores[:2])
    )


@pytest.mark.filterwarnings("error")
def test_degenerate_comparisons(scores):
    y, a, b = scores
    assert delong_test(y, a, 2 * a).p == 1
    assert np.isnan(delong_test(np.arange(120) == 0, a, b).p)
    with pytest.raises(DataError, match="two classes"):
        auc_interval(np.ones(120), a)
    with pytest.raises(DataError, match="missing at positions 1"):
        auc_interval([0, np.nan, 1], [1, 2, 3])

"""Which column `image` and `mask` mean behind a Pipeline's steps."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

from skdtm import DTMClassifier, MultimodalFusionClassifier, SurvivalCNNRegressor
from skdtm.datasets import make_stroke_cohort
from skdtm.exceptions import DataError
from skdtm.models._scans import _files_are_named, find_column

QUICK = {"backbone": (2,), "max_epochs": 1, "random_state": 0}
Y = np.arange(16) % 2 + 1


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dwi")
    return make_stroke_cohort(16, shape=(8, 8, 6), folder=folder, random_state=0).frame


def behind(columns, model):
    return make_pipeline(make_column_transformer(("passthrough", columns)), model)


@pytest.mark.parametrize(
    "kind", [DTMClassifier, SurvivalCNNRegressor, MultimodalFusionClassifier]
)
def test_a_mask_does_not_stand_in_for_the_scan(files, kind):
    with pytest.raises(DataError, match=r"which column is 'dwi'.*set_output"):
        behind(["lesion", "age"], kind("dwi", **QUICK)).fit(files, Y)


def test_channels_and_masks_are_found_by_the_names_of_their_files(files):
    model = DTMClassifier(["dwi", "lesion"], cross_fit=0, **QUICK)
    behind(["lesion", "age", "dwi"], model).fit(files, Y)
    assert [scaling.method for scaling in model.loader_.scalings_] == ["zscore", "mask"]
    model.set_params(image="dwi", mask="lesion")
    behind(["lesion", "age", "dwi"], model).fit(files, Y)
    assert (model.describe().scans, model.describe().mask) == (["x2"], "x0")


def test_scans_in_memory_need_names_or_positions():
    X = make_stroke_cohort(16, shape=(8, 8, 6), random_state=0).frame
    model = DTMClassifier(["dwi", "lesion"], cross_fit=0, **QUICK)
    pipeline = behind(["lesion", "age", "dwi"], model)
    with pytest.raises(DataError, match="positions with scans: 0, 2"):
        pipeline.fit(X, Y)
    pipeline.set_params(dtmclassifier__image=[2, 0]).fit(X, Y)
    assert model.describe().scans == ["x2", "x0"]
    pipeline[0].set_output(transform="pandas")
    pipeline.set_params(dtmclassifier__image=["dwi", "lesion"]).fit(X, Y)
    assert model.describe().scans == ["passthrough__dwi", "passthrough__lesion"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("p1/flair.nii.gz", True),
        ("sub-01_ses-2_FLAIR.nii", True),
        ("sub-01_flair_mask.nii.gz", False),
        ("sub-01_mask_flair.nii.gz", False),
        ("flair/sub-01_lesion.nii.gz", False),
        ("t2flair.nii", False),
    ],
)
def test_only_a_files_own_name_is_evidence(path, expected):
    cells = pd.Series(["p0/flair.nii", None, path])
    assert _files_are_named(cells, "flair") == expected


def test_only_a_transformers_prefix_is_overlooked():
    def find(*columns):
        return find_column(pd.DataFrame(columns=columns), "flair")

    assert find("z__age", "rest__flair", "rest__mask__flair") == "rest__flair"
    assert find("b__z__age", "b__rest__flair") == "b__rest__flair"
    for columns in (
        ["age", "mask__flair"],
        ["z__age", "rest__mask__flair"],
        ["a__flair", "b__flair"],
    ):
        with pytest.raises(DataError, match="no column 'flair'"):
            find(*columns)

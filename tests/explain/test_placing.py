"""Labels in MNI space and in a patient's own, for heads that lie to the right of it."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.affines import from_matvec

from skdtm.exceptions import DataError
from skdtm.explain import Explanation, localization
from skdtm.io import ScanLoader
from skdtm.io.scans import _patients

SHAPE, SHIFT = (14, 16, 14), from_matvec(np.eye(3), [24.1, 0, 0])
MNI = from_matvec(12 * np.eye(3), [-78, -108, -72])


def halves(affine):
    """Label 1 on the left and 2 on the right, under nibabel's default header."""
    return nib.Nifti1Image((1 + (np.indices(SHAPE)[0] > 6)).astype(np.int16), affine)


@pytest.fixture
def explain(monkeypatch):
    monkeypatch.setattr(_patients, "from_template", lambda *_: SHIFT)

    def flat_maps(align):
        voxels = np.random.default_rng(0).normal(100, 9, (2, *SHAPE))
        heads = [nib.Nifti1Image(x, SHIFT @ MNI) for x in voxels]
        X = pd.Series(heads, dtype=object).to_frame()
        stack = ScanLoader((10, 4, 4), align=align).fit(X).load(X)
        maps, table = np.ones((2, 10, 4, 4)), pd.DataFrame(index=X.index)
        return Explanation(maps, maps, table, table, table, [(stack, 0), (stack, 1)])

    return flat_maps


def test_an_atlas_is_placed_alike_for_one_patient_and_for_many(explain):
    both = explain("mni")
    for labels in halves(MNI), halves(SHIFT @ MNI):
        for result in both, both.take([0]):
            np.testing.assert_allclose(result.region_totals(labels)[[1, 2]], 80, 1e-3)
            assert result.on_grid(0, labels)[:, 1, 1].tolist() == [1] * 5 + [2] * 5
        right = nib.Nifti1Image(labels.get_fdata() - 1, labels.affine)
        np.testing.assert_allclose(localization(both, right)["chance"], 0.5)


def test_a_cropped_image_must_say_whose_it_is(explain):
    one = explain("mni").take([0])
    own, standard = (halves(x).slicer[4:10, 2:, 4:] for x in (SHIFT @ MNI, MNI))
    with pytest.raises(DataError, match=r"set_sform.*list or column"):
        one.region_totals(standard)
    standard.set_sform(standard.affine, "mni")
    totals = one.region_totals(standard)
    for given in own, [own]:
        pd.testing.assert_frame_equal(one.region_totals(given), totals)
    assert totals.loc[0, 1] == pytest.approx(totals.loc[0, 2])


def test_an_mni_atlas_is_refused_for_heads_that_were_not_aligned(explain):
    result = explain(None)
    with pytest.raises(DataError, match=r"patient 0.*align='mni'"):
        result.region_totals(halves(MNI))
    np.testing.assert_allclose(result.region_totals(halves(SHIFT @ MNI)), 80, 1e-3)

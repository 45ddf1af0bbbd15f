import pandas as pd
import pytest

from skdtm import read_cohort
from skdtm.exceptions import DataError, DataWarning, ScanError


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "cohort [2024] {new}"
    for patient in ("007", "7", "010"):
        (folder / patient).mkdir(parents=True)
        (folder / patient / "dwi.nii").touch()
    return folder


def read(folder, text, pattern="{id}/dwi.nii", **options):
    (folder / "t.csv").write_text(text)
    return read_cohort(folder / "t.csv", "id", {"dwi": pattern}, **options)


@pytest.mark.filterwarnings("error")
def test_ids_stay_text_and_find_their_scans(folder):
    cohort = read(folder, "ID,age\n007,70\n7,60\n 010,89+\n")
    assert cohort.index.name == "id"
    assert cohort.to_dict("index") == {
        patient: {"age": age, "dwi": str(folder / patient / "dwi.nii")}
        for patient, age in [("007", 70), ("7", 60), ("010", 89)]
    }


def test_gaps_are_reported_both_ways(folder):
    gaps = r"Rows without a 'dwi' scan: 1 \(9\).*without a row: 1 \(010.dwi.nii\)"
    with pytest.warns(DataWarning, match=gaps):
        cohort = read(folder, "id,age\n007,70\n7,60\n9,50\n")
    assert cohort["dwi"].isna().tolist() == [False, False, True]


@pytest.mark.filterwarnings("error")
def test_paths_may_come_from_a_column(folder):
    cohort = read(folder, "id,dwi\na,007/dwi.nii\n", "{dwi}")
    assert cohort.loc["a", "dwi"] == str(folder / "007" / "dwi.nii")


def test_an_id_cannot_reach_outside_the_folder(folder):
    (folder.parent / "dwi.nii").touch()
    with pytest.warns(DataWarning):
        cohort = read(folder, f"id,age\n007,1\n..,2\n{folder.parent},3\n=1+1,4\n")
    assert cohort["dwi"].notna().tolist() == [True, False, False, False]


def test_several_rows_for_a_patient(folder):
    text = "id,age\n007,70\n7,60\n010,50\n007,71\n"
    with pytest.raises(DataError, match=r"'id' holds '007' in rows 2, 5.*repeated"):
        read(folder, text)
    cohort = read(folder, text, repeated=True)
    assert cohort.groupby("id")["age"].mean()["007"] == 70.5


@pytest.mark.parametrize(
    ("text", "pattern", "error", "message"),
    [
        ("id,age\n007,1\n,2\n", "{id}/dwi.nii", DataError, "no ID in row 3"),
        ("id,age\n10,1\n", "{id}/dwi.nii", ScanError, "leading zeros"),
        ("id,age\n7,1\n", "{id}/t1.nii", ScanError, r"no .*7.t1.nii"),
        ("id,age\n7,1\n", "7/dwi.nii", DataError, "same for every patient"),
        ("id,age\n7,1\n", "{ids}/dwi.nii", DataError, "Did you mean 'id'"),
        ("id,dwi\n7,1\n", "{id}/dwi.nii", DataError, "already has a column 'dwi'"),
    ],
)
def test_mistakes_are_named(folder, text, pattern, error, message):
    with pytest.raises(error, match=message):
        read(folder, text, pattern)


def test_soop(shared_data):
    images = {"lesion": "lesions/bwsr{participant_id}_lesion.nii.gz"}
    with pytest.warns(DataWarning, match="without a row: 184"):
        cohort = read_cohort(shared_data / "soop" / "participants.tsv", images=images)
    assert len(cohort[["lesion", "gs_rankin_6isdeath"]].dropna()) == 618
    assert pd.api.types.is_float_dtype(cohort["age"])
    assert cohort["age"].max() == 89

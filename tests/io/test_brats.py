from pathlib import Path

import pandas as pd
import pytest

from skdtm.exceptions import DataError, DataWarning, ScanError
from skdtm.io import read_brats, read_brats_survival

HEADER = "Brats20ID,Age,Survival_days,Extent_of_Resection\n"
TABLE = HEADER + "A_1,60.5,210,GTR\nA_2,44,ALIVE (530 days later),NA\nA_3,71,1200,STR\n"
KINDS_2020 = ["_t1", "_t1ce", "_t2", "_flair", "_seg"]
KINDS_2023 = ["-t1n", "-t1c", "-t2w", "-t2f", "-seg"]
SCANS = ["t1", "t1ce", "t2", "flair", "seg"]

pytestmark = pytest.mark.filterwarnings("error")


def download(folder, cases=("A_1", "A_2", "A_3"), kinds=KINDS_2020, suffix=".nii.gz"):
    for case in cases:
        (folder / case).mkdir(parents=True)
        for kind in kinds:
            (folder / case / f"{case}{kind}{suffix}").touch()
    return folder


def write(folder, text, name="survival_info.csv"):
    (folder / name).write_text(text)
    return folder / name


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize("kinds", [KINDS_2020, KINDS_2023])
def test_every_file_finds_its_column(tmp_path, kinds, suffix):
    write(download(tmp_path / "Training" / "HGG", kinds=kinds, suffix=suffix), TABLE)
    cohort = read_brats(tmp_path)
    assert list(cohort) == [*SCANS, "age", "resection", "time", "event"]
    names = [Path(path).name for path in cohort.loc["A_2", SCANS]]
    assert names == [f"A_2{kind}{suffix}" for kind in kinds]
    assert cohort["time"].tolist() == [210, 530, 1200]
    assert cohort["event"].tolist() == [True, False, True]


def test_strays_and_segmentations_are_never_channels(tmp_path):
    case = download(tmp_path, ["A_1"], KINDS_2020[:4], ".nii") / "A_1"
    strays = ["._A_1_t1.nii", "A_1_t1_seg.nii", "A_1_seg_t1.nii", "A_1_t2.nii.gz"]
    for name in [*strays, "W1_1999.01.01_Segm.nii"]:
        (case / name).touch()
    cohort = read_brats(tmp_path)
    assert list(cohort.index) == ["A_1"]
    assert Path(cohort["t1"].item()).name == "A_1_t1.nii"
    assert Path(cohort["seg"].item()).name == "W1_1999.01.01_Segm.nii"


def test_gaps_are_reported_by_name(tmp_path):
    download(tmp_path, ["A_1", "A_2", "A_4", "A_5"])
    (tmp_path / "A_1" / "A_1_t2.nii.gz").unlink()
    write(tmp_path, TABLE + "A_4,50,,GTR\n")
    gaps = r"t2 scan: 1 \(A_1\).*without scans.*\(A_3\).*survival time.*\(A_4, A_5\)"
    with pytest.warns(DataWarning, match=gaps):
        assert list(read_brats(tmp_path).index) == ["A_1", "A_2"]
    with pytest.warns(DataWarning, match=gaps):
        everyone = read_brats(tmp_path, require_outcome=False)
    assert everyone["event"].tolist() == [True, False, pd.NA, pd.NA]


def test_visits_of_one_patient_can_be_grouped(tmp_path):
    cases = ["BraTS-GLI-00001-000", "BraTS-GLI-00001-001", "BraTS-GLI-00002-000"]
    with pytest.warns(DataWarning, match="BraTS-GLI-00001-001"):
        cohort = read_brats(download(tmp_path, cases, KINDS_2023))
    assert cohort["patient"].factorize()[0].tolist() == [0, 0, 1]


def test_a_validation_table_has_no_outcome(tmp_path):
    text = "BraTS20ID,Age,ResectionStatus\nA_1,60,GTR\nA_2,50,NA\n"
    write(download(tmp_path), text, "survival_evaluation.csv")
    assert list(read_brats(tmp_path)) == [*SCANS, "age", "resection"]
    write(tmp_path, TABLE)
    assert "time" in read_brats(tmp_path)


def test_a_decimal_comma_beside_a_survivor(tmp_path):
    text = "BraTS19ID;Age;Survival\n01;60,5;210,5\n02;44,0;Alive (7 days later)\n"
    rows = read_brats_survival(write(tmp_path, text))
    assert rows["time"].to_dict() == {"01": 210.5, "02": 7}


def test_the_sample_table(shared_data):
    with pytest.warns(DataWarning, match="Case_004"):
        rows = read_brats_survival(
            shared_data.parent / "inputs/brats_style_survival.csv"
        )
    assert rows.loc["Case_002", ["time", "event"]].tolist() == [402, False]
    assert rows["event"].sum() == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE + "A_4,50,ALIVE,GTR\n", "'ALIVE' for A_4"),
        (TABLE + "A_4,50,-3,GTR\n", "'-3.*' for A_4"),
        (TABLE + "A_4,old,3,GTR\n", "'old' for A_4"),
        (TABLE + "A_1,50,3,GTR\n", "'A_1' in rows 2, 5"),
        (TABLE.replace("Survival_days", "Survival_months"), "Survival_months"),
        (TABLE.replace("Extent_of_Resection", "Censored"), "'Censored'"),
        (TABLE.replace("Brats20ID", "Name"), "one id column"),
        (TABLE.replace("A_", "B_"), "table of this edition"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, text, message):
    write(download(tmp_path), text)
    with pytest.raises(DataError, match=message):
        read_brats(tmp_path)


def test_unclear_folders_are_refused(tmp_path):
    with pytest.raises(DataError, match="not a folder"):
        read_brats(tmp_path / "absent")
    with pytest.raises(ScanError, match="no BraTS scans"):
        read_brats(download(tmp_path / "masks", kinds=["_seg"]))
    folder = download(tmp_path / "scans")
    with pytest.raises(ScanError, match="A_1 has two files"):
        read_brats(tmp_path)
    write(folder, TABLE)
    write(folder, TABLE, "survival_data.csv")
    with pytest.raises(DataError, match="several survival tables"):
        read_brats(folder)

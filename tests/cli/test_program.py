import errno
import os
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from skdtm import DTMClassifier
from skdtm.cli import main
from skdtm.exceptions import DataError

FIT = "fit participants.tsv --out m.skdtm"
AGE = "--target mrs --features age"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--features age", "Missing option '--target'"),
        ("--target mrs", "--features, --genes or --image"),
        ("--target mrs --features agee", "Did you mean 'age'?"),
        ("--target mrs --features '*'", "--features takes whole column names"),
        ("--target mrs --features age,MRS", "'mrs', 'MRS' is named twice"),
        ("--target 'mrs>2' --genes '*'", "named twice"),
        ("--target 'sex>2' --features age", "which is not a number"),
        ("--target stray --features age", "'stray' holds 'lost' in row sub-"),
        ("--target word --features age", "--classes. If not, give --model causal"),
        (f"{AGE} --id patient", "with --id, or give --no-id"),
        (f"{AGE} --id sex", "give --repeated"),
        ("--target half --features age", "but for 2.5 in row sub-"),
        ("--target sex --classes F,X --features age", "--classes does not list"),
        ("--target age --event mrs --features sex", "needs two values"),
        ("--target age --event sex=dead --features mrs", "needs two values"),
        ("--target mrs --features stray", "'stray' holds 'lost' in row sub-"),
        (f"{AGE} --set max_epoch=3", "Did you mean 'max_epochs'?"),
        (f"{AGE} --set optimizer__weight_decai=1", "mean 'optimizer__weight_decay'?"),
        (f"{AGE} --set missing=99", "as --missing"),
        (f"{AGE} --set sampler__k_neighbors=3", "has no sampler"),
        (f"{AGE} --set max_epochs=many", "'max_epochs' parameter"),
        (f"{AGE} --set max_epochs", "is not [MODEL.]NAME=VALUE"),
        (f"{AGE} --set image=dwi", "as --image"),
        (f"{AGE} --set causal.gamma=1", "names no chosen --model"),
        (f"{AGE} --model dtm --model causal", "one model"),
        (f"{AGE} --image 'dwi={{participant_id}}.nii'", "No patient has a 'dwi' scan"),
        (f"{AGE} --model causal --image 'a={{participant_id}}/dwi.nii.gz'", "no scans"),
        (f"{AGE} --out participants.tsv", "is an input of this command"),
        (f"{AGE} --out participants.tsv/m.skdtm", "Cannot write in participants.tsv"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(stroke, fail, options, message):
    table = pd.read_csv("participants.tsv", sep="\t")
    table["stray"] = ["lost", *table["poor_outcome"][1:]]
    table["half"] = [2.5, *table["mrs"][1:]]
    table["word"] = ["TACS", "PACS", "LACS"] * 16
    table.to_csv("participants.tsv", sep="\t", index=False)
    assert message in fail(f"{FIT} {options}")
    assert not Path("m.skdtm").exists()


def test_a_table_is_no_model(stroke, fail):
    assert "not a model" in fail(
        "predict participants.tsv participants.tsv --out p.csv"
    )


def test_an_unwritable_folder_is_found_before_reading(stroke, fail):
    Path("locked").mkdir(0o555)
    if os.access("locked", os.W_OK):
        pytest.skip("this user may write anywhere")
    line = "evaluate participants.tsv --target absent --features age --out locked"
    assert "Cannot write in locked: Permission denied" in fail(line)


@pytest.mark.parametrize(
    "line",
    [
        f"{FIT} {AGE}",
        "predict m.skdtm participants.tsv --out p.csv",
        f"evaluate participants.tsv {AGE} --cv 2 --out study",
    ],
)
def test_a_full_disk_damages_no_earlier_output(stroke, run, fail, monkeypatch, line):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run(f"{FIT} {AGE}")
    run(line)
    before = files()
    monkeypatch.setattr(os, "fsync", full)
    assert os.strerror(errno.ENOSPC) in fail(line)
    assert files() == before


def test_ctrl_c_saves_no_model(stroke, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(DTMClassifier, "fit", interrupted)
    assert CliRunner().invoke(main, f"{FIT} {AGE}").exit_code == 130
    assert not Path("m.skdtm").exists()


def test_the_traceback_can_be_asked_for(stroke, run, monkeypatch):
    monkeypatch.setenv("SKDTM_DEBUG", "1")
    with pytest.raises(DataError):
        run(f"{FIT} --target absent --features age")

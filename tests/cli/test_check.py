import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.cli.helpers import IMAGE, TABLE, rewrite


def test_check_describes_a_sound_cohort(stroke, run):
    output = run(f"check {TABLE} --target mrs --features sex,poor_outcome {IMAGE}")
    assert f"M ({(stroke['sex'] == 'M').sum()})" in output
    assert "8x8x8" in output
    assert "'poor_outcome' nearly determines the outcome" in output


def test_check_lists_every_fault(stroke, fail):
    rewrite(lambda t: t.assign(lab=["<5", *range(47)], onset="03/04/2021"))
    shutil.copy(stroke["dwi"].iloc[0], stroke["dwi"].iloc[1])
    line = f"check {TABLE} --target mrs --features lab,onset {IMAGE}"
    output = fail(line)
    assert f"'lab' holds '<5' in row {stroke.index[0]}" in output
    assert "'onset' holds '03/04/2021'" in output
    assert f"belong to {stroke.index[0]} and {stroke.index[1]}" in output
    Path(stroke["dwi"].iloc[2]).write_bytes(b"")
    assert f"'dwi' of {stroke.index[2]}" in fail(line)


LINE = "check slides.csv --target poor --features a,b,c"


@pytest.fixture
def slides(tmp_path, monkeypatch):
    patient = np.arange(90) % 60
    values = np.random.default_rng(0).normal(size=(60, 3))[patient]
    table = pd.DataFrame(values, columns=list("abc")).assign(
        slide=[f"s{row}" for row in range(90)],
        case=[f"p{number}" for number in patient],
        hospital=[f"h{number % 3}" for number in patient],
        poor=patient % 2,
    )
    monkeypatch.chdir(tmp_path)
    table.to_csv("slides.csv", index=False)


def test_repeated_values_are_named(slides, run):
    output = run(f"{LINE} --id slide")
    assert "belong to 60 patients" in output
    assert "too detailed for chance, belong to s0 and s60" in output


def test_repeats_under_one_id_raise_no_doubt(slides, run):
    output = run(f"{LINE} --id case --repeated")
    assert "belong to 60 patients" in output
    assert "Look into" not in output


def test_hospitals_are_not_called_patients(slides, run):
    output = run(f"{LINE} --id slide --group hospital")
    assert "belong to 3 groups" in output
    assert "patients" not in output

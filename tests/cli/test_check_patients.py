"""`skdtm check` counts patients as a study does."""

import numpy as np
import pandas as pd
import pytest

LINE = "check slides.csv --target poor --features a,b,c"


@pytest.fixture(autouse=True)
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


def test_repeated_values_are_named(run):
    output = run(f"{LINE} --id slide")
    assert "belong to 60 patients" in output
    assert "too detailed for chance, belong to s0 and s60" in output


def test_repeats_under_one_id_raise_no_doubt(run):
    output = run(f"{LINE} --id case --repeated")
    assert "belong to 60 patients" in output
    assert "Look into" not in output


def test_hospitals_are_not_called_patients(run):
    output = run(f"{LINE} --id slide --group hospital")
    assert "belong to 3 groups" in output
    assert "patients" not in output

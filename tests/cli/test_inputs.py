from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose

from skdtm.cli._scale import refuse_codes
from skdtm.exceptions import DataError
from tests.cli.helpers import CLINICAL, IMAGE, TABLE, rewrite


def test_a_resaved_table_gives_the_same_study_and_predictions(stroke, run):
    table = pd.read_csv(TABLE, sep="\t").assign(age=lambda t: t["age"] + 0.25)
    table.to_csv("clean.csv", index=False)
    table.to_excel("book.xlsx", index=False, startrow=2)
    table.loc[::5, "sex"] = " " + table["sex"].str.lower()
    text = table.iloc[:, ::-1].rename(columns=str.upper).to_csv(sep=";", decimal=",")
    Path("windows.csv").write_text(f"Cohort Zürich\n\n{text}", "cp1252", newline="\r\n")

    run(f"fit clean.csv {CLINICAL} --out m.skdtm")
    results = set()
    for name in ("clean.csv", "book.xlsx", "windows.csv"):
        run(f"predict m.skdtm {name} --out p.csv")
        results.add(Path("p.csv").read_text())
    assert len(results) == 1
    first, second = (
        run(f"evaluate {name} {CLINICAL} --cv 2 --out study")
        for name in ("clean.csv", "windows.csv")
    )
    assert first == second


def test_text_classes_keep_their_order(stroke, run):
    words = np.array(["Good"] * 3 + ["fair"] * 2 + ["bad"] * 2)
    rewrite(
        lambda t: t.assign(word=words[t["mrs"]], code=np.digitize(t["mrs"], [3, 5]))
    )
    for target in ("word --classes good,fair,bad", "code"):
        run(f"fit {TABLE} --target {target} --features age --out m.skdtm")
        run(f"predict m.skdtm {TABLE} --out {target[:4]}.csv")
    by_word, by_code = pd.read_csv("word.csv"), pd.read_csv("code.csv")
    assert list(by_word)[2:5] == ["p_good", "p_fair", "p_bad"]
    assert_allclose(by_word.iloc[:, 2:5], by_code[["p_0", "p_1", "p_2"]])


def test_cuts_are_taken_and_worded_as_typed(stroke, run, fail):
    line = f"evaluate {TABLE} --features age --cv 2 --out study"
    for target in ("mrs --classes 0,1,2,3,4,5,6 --cut 2", "'mrs>2'"):
        output = run(f"{line} --target {target}")
        assert "risk of mrs &gt; 2." in Path("study/report.html").read_text("utf-8")
    assert "Class 0: 0, 1, 2." in output
    assert "needs an --image" in fail(f"{line} --target mrs --show-scans 3")


def test_a_table_without_ids(stroke, run):
    rewrite(lambda t: t.drop(columns="participant_id"))
    options = f"{TABLE} --no-id --target mrs --missing mrs=0,6 --features age"
    usable = stroke["mrs"].between(1, 5).sum()
    assert f"{usable} are usable" in run(f"fit {options} --out m.skdtm")
    run(f"predict m.skdtm {TABLE} --no-id --out p.csv")
    assert pd.read_csv("p.csv")["id"].tolist() == list(range(2, 50))


def test_a_cut_of_a_labelled_column_uses_its_codes(stroke, run, fail):
    words = ["none", "slight", "mild", "moderate", "marked", "severe", "dead"]
    table = stroke[["age", "mrs"]].astype(float).reset_index()
    labels = {"mrs": dict(enumerate(words))}
    pyreadstat.write_sav(table, "stroke.sav", variable_value_labels=labels)
    output = run("check stroke.sav --target 'mrs>2' --features age")
    assert f"({(stroke['mrs'] > 2).sum()})" in output.partition("mrs > 2")[2]

    table.loc[table["mrs"].idxmin(), "mrs"], labels["mrs"][9] = 9, "lost"
    pyreadstat.write_sav(table, "stroke.sav", variable_value_labels=labels)
    line = "check stroke.sav --target 'mrs>2' --features age"
    assert "code 9, labelled 'lost'" in fail(line)
    assert f"1 ({(stroke['mrs'] > 2).sum()})" in run(f"{line} --missing mrs=lost")


def test_codes_in_an_outcome_become_no_events(stroke, run, fail):
    rewrite(lambda t: t.assign(mrs=[9, 9, 9, 99, *np.arange(44) % 7]))
    check, fit = f"check {TABLE} --features age", f"fit {TABLE} --features age --out m"
    for line in (check, fit):
        for target in ("mrs", "'mrs>2'"):
            assert "--missing mrs=9,99" in fail(f"{line} --target {target}")
        output = run(f"{line} --target 'mrs>2' --missing mrs=9,99")
        assert "Class 1 is mrs > 2: 3, 4, 5, 6. Class 0: 0, 1, 2." in output
    listed = "--classes 0,1,2,3,4,5,6,9,99"
    assert "5, 6, 9, 99. Class 0" in run(f"{check} --target 'mrs>2' {listed}")
    assert "9 (3), 99 (1)" in run(f"{check} --target mrs {listed}")


@pytest.mark.parametrize(
    ("sizes", "codes"),
    [
        (dict.fromkeys(range(7), 9) | {9: 1}, "9"),
        (dict.fromkeys(range(6), 9) | {-9: 1, 8: 2, 9: 2, 88: 1}, "-9,8,9,88"),
        ({-1: 2, 0: 30, 1: 20}, "-1"),
        (dict.fromkeys(range(43), 2) | {999: 1}, "999"),
        (dict.fromkeys(range(-5, 5), 4) | {-99: 1}, "-99"),
        (dict.fromkeys([*range(20), 25, 38], 2), ""),
        (dict.fromkeys([3, 4, 9, 14, 15], 5), ""),
        (dict.fromkeys(range(-2, 3), 9), ""),
        (dict.fromkeys([0, 3, 6, 9], 9), ""),
        (dict.fromkeys([*range(40, 85), 99], 1), ""),
        ({0: 50, 1: 25, 2: 12, 3: 6, 4: 2, 5: 2, 9: 1}, ""),
        ({}, ""),
    ],
)
def test_codes_are_told_from_real_scales(sizes, codes):
    numbers = pd.Series(np.repeat(list(sizes), list(sizes.values())), None, float, "y")
    if not codes:
        return refuse_codes(numbers)
    with pytest.raises(DataError, match=rf"--missing y={codes}\. "):
        refuse_codes(numbers)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--align mni", "--align needs an --image"),
        ("--image-shape 4,4,4 --image-shape dwi=4,4,4", "Give one value"),
        (f"{IMAGE} --normalize ct --set normalize=none", "not as both"),
    ],
)
def test_scan_options_that_contradict_are_refused(stroke, fail, options, message):
    assert message in fail(f"check {TABLE} --features age {options}")

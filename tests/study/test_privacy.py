"""What the default report says of few patients, of events, and of odd names."""

from functools import partial
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import skdtm
from skdtm import DTMClassifier
from skdtm.exceptions import DataError
from skdtm.study import describe_study
from skdtm.study.results._maps import group_means
from tests.study.helpers import everything_in

evaluate = partial(skdtm.evaluate, cv=2, n_resamples=10)
pytestmark = [
    pytest.mark.filterwarnings("ignore::skdtm.exceptions.SeparationWarning"),
    pytest.mark.filterwarnings("ignore:.*no training row had"),
]


def shared(study, folder):
    """All text of the page, with what it embeds decoded."""
    return everything_in(study.to_html(folder / "report.html").read_text("utf-8"))


def exported(study, folder, name):
    study.export(folder)
    return pd.read_csv(folder / "tables" / f"{name}.csv", dtype={"level": str})


@pytest.mark.parametrize("visits", [1, 4])
def test_no_rare_level_is_named(table, visits, tmp_path):
    site = np.where(np.arange(240) % 2, "Leeds", "York").astype(object)
    site[table.reset_index().groupby("grade").head(1).index] = "Tiree"
    rows = table.assign(site=site).iloc[np.arange(240 * visits) % 240]
    encode = make_column_transformer(
        (
            OneHotEncoder(drop="first", sparse_output=False, handle_unknown="ignore"),
            ["site"],
        )
    ).set_output(transform="pandas")
    models = {"m": DTMClassifier(), "encoded": make_pipeline(encode, DTMClassifier())}
    study = evaluate(models, rows[["age", "site"]], rows["grade"])
    assert study.odds_ratios["term"].str.contains("Tiree").sum() == 2
    text = shared(study, tmp_path)
    assert "Tiree" not in text and "site[York]" in text and "site_York" in text


@pytest.mark.parametrize("ordered", [False, True])
def test_no_rare_class_is_named(table, ordered, tmp_path):
    names = ["none", "mild", "severe", "locked-in"]
    codes = table["grade"].clip(upper=2).mask(np.arange(240) < 3, 3)
    y = pd.Categorical.from_codes(codes, names, ordered=ordered)
    model = DTMClassifier() if ordered else LogisticRegression(max_iter=500)
    text = shared(evaluate(model, table[["age"]], y), tmp_path)
    assert "locked-in" not in text and "Recall, class severe" in text


def test_no_small_count_is_given_or_can_be_subtracted(table, tmp_path):
    place = np.arange(240)
    X = table[["age"]].assign(
        age=table["age"].mask(place < 2),
        sex=pd.Series(np.where(place % 3, "F", "M"), table.index).mask(place < 3),
        nearly_all=place > 1,
        even=place % 2,
    )
    study = evaluate(DTMClassifier(), X, table["poor"].mask(place >= 238))
    data = exported(study, tmp_path, "cohort")
    figures = data[["n", "missing", "count", "at_most", "median"]]
    assert figures[data["group"] == "no outcome"].isna().all(axis=None)
    kept = data[data["group"] == "analysed"].set_index("column")
    for name in ("age", "sex", "nearly_all"):
        counts = kept.loc[[name], "count"]
        for known in (kept.loc[[name], "n"].max(), counts.sum(), *counts):
            assert not 0 < 238 - known < 5 and not 0 < known < 5
    assert kept.loc["age", "median"] == pytest.approx(X["age"][:238].median())
    assert kept.loc["even", "count"] == 119
    assert kept.loc["sex", "count"].max() == (X["sex"][:238] == "F").sum()
    sizes = exported(study, tmp_path, "subgroups").groupby("column")["n"].max()
    assert sizes.dropna().to_dict() == {"even": 119}
    text = shared(study, tmp_path)
    assert "Fewer than 5 patients had no outcome" in text and "240 patients" not in text


def test_many_rows_of_few_patients_give_no_quartile_or_subgroup(table, tmp_path):
    place = np.arange(240)
    table = table.assign(crp=np.where(place < 3, place + 70.5, np.nan), ward=place < 3)
    rows = table.iloc[np.arange(960) % 240]
    study = evaluate(DTMClassifier(), rows[["age", "crp", "ward"]], rows["poor"])
    assert (
        exported(study, tmp_path, "cohort")
        .query("column == 'crp'")["median"]
        .isna()
        .all()
    )
    assert set(study.subgroups["level"]) == {"0"}


def test_thirds_do_not_name_the_oldest_patient(table):
    study = evaluate(DTMClassifier(), table[["age"]], table["poor"], subgroups=["age"])
    low, high = table["age"].quantile([1 / 3, 2 / 3])
    expected = [f"≤ {low:g}", f"{low:g} to {high:g}", f"> {high:g}"]
    assert study.subgroups["level"].unique().tolist() == expected


def test_the_confusion_matrix_hides_small_cells(tmp_path):
    sign = np.arange(100) < 40
    y = sign ^ (np.arange(100) < 2)
    evaluate(LogisticRegression(), sign[:, None] * 1.0, y).export(tmp_path)
    words = (
        ElementTree.parse(tmp_path / "figures" / "confusion.svg").getroot().itertext()
    )
    assert {"few", "<62", "38"} <= set(map(str.strip, words))


def test_control_characters_break_nothing(table, tmp_path):
    odd = "a\x00\x08\x0b\x1b\ufffez"
    X = table[["age"]].assign(**{odd: table["sex"] + odd})
    y = pd.Series(np.where(table["poor"], f"1{odd}", f"0{odd}"), X.index, name=odd)
    study = evaluate({odd: DTMClassifier()}, X, y)
    figures = [path for path in study.export(tmp_path) if path.suffix == ".svg"]
    assert len(figures) == 6
    for path in figures:
        ElementTree.parse(path)
    page = study.to_html(tmp_path / "r.html", title=odd).read_text(encoding="utf-8")
    assert not set(odd[1:-1]) & set(page)


@pytest.mark.parametrize("order", [["survived", "died"], [1, 0]])
def test_every_ratio_names_the_declared_event(table, order, tmp_path):
    y = pd.Series(pd.Categorical.from_codes(table["poor"], order, ordered=True))
    study = evaluate(DTMClassifier(), table[["age"]], y.rename("fate").array)
    assert study.odds_ratios["ratio"].item() > 1.05
    heading = f"Odds ratios of outcome = {order[1]}"
    assert heading in "".join(describe_study(study))
    assert exported(study, tmp_path, "ratios")["heading"].item() == heading
    assert heading in (tmp_path / "figures" / "forest.svg").read_text(encoding="utf-8")
    assert f"</span> {heading}" in shared(study, tmp_path)


def test_numbers_in_falling_order_are_not_called_greater(table):
    y = pd.Categorical(4 - table["grade"], [4, 3, 2, 1], ordered=True)
    study = evaluate(DTMClassifier(), table[["age"]], y, cut=3)
    assert study.outcome.event == "outcome in {2, 1}"
    typed = evaluate(DTMClassifier(), table[["age"]], y.rename_categories(str), cut=3)
    assert typed.outcome.event == study.outcome.event
    with pytest.raises(DataError, match="Use one order"):
        evaluate(DTMClassifier(classes=[1, 2, 3, 4]), table[["age"]], y)


def test_multiple_imputation_is_reported(table, tmp_path):
    X, y = table[["age", "sex"]], table["poor"]
    study = evaluate(DTMClassifier(), X, y)
    assert "imputation" not in shared(study, tmp_path)
    gappy = X.assign(age=X["age"].mask(np.arange(240) < 30))
    study = evaluate(DTMClassifier(n_imputations=2), gappy, y)
    assert "multiple imputation" in "".join(describe_study(study))
    text = shared(study, tmp_path)
    assert "come from multiple imputation" in text and "without the outcome" in text


def test_a_mean_map_shows_no_lesion_that_few_patients_have():
    maps = np.zeros((12, 3, 1, 1))
    maps[:, 0], maps[:2, 1], maps[:8, 2] = 1, 50, 3
    frame = pd.DataFrame(
        {"row": range(12), "patient": [0, 0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7]}
    )
    ((_, mean),) = group_means(maps, pd.Series(0, range(12)), frame)
    assert mean.ravel().tolist() == [1, 0, 0]

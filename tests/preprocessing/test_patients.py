"""Which rows are one patient, against planted truth and real cohorts."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import RandomOverSampler
from sklearn.decomposition import PCA
from sklearn.preprocessing import PolynomialFeatures, scale

from skdtm.io import scan_column
from skdtm.preprocessing._patients import find_patients, link_rows


def units(table):
    return find_patients(pd.DataFrame(table).reset_index(drop=True)).units


def assert_same(found, truth):
    np.testing.assert_array_equal(found, pd.factorize(np.asarray(truth))[0])


def real(name, **options):
    path = Path(os.environ.get("SKDTM_DATA", "absent")) / name
    if not path.exists():
        pytest.skip("needs SKDTM_DATA")
    return pd.read_csv(path, **options)


def clinical(random, n=400):
    age, nihss = random.normal(70, 12, n).round(), random.geometric(0.15, n)
    return np.column_stack([age, nihss, random.integers(0, 2, (n, 2))])


def items(random, levels):
    trait = random.normal(size=(400, 1)) + 0.3 * random.normal(size=(400, 40))
    return np.clip(levels * (0.3 + trait / 2), 0, levels - 1).astype(int)


def filled(random, fill, n_absent):
    genes = random.lognormal(size=(500, 60))
    genes[:n_absent] = fill(genes[n_absent:], axis=0) if callable(fill) else fill
    return genes[:400]


def hospitals(random, n_sites):
    site = random.integers(0, n_sites, 400)
    return np.hstack([random.normal(size=(n_sites, 5))[site], clinical(random)])


COINCIDING = {
    "binary": lambda r: r.integers(0, 2, (850, 3)),
    "clinical": clinical,
    "scaled": lambda r: scale(clinical(r)),
    "components": lambda r: PCA().fit_transform(scale(clinical(r))),
    "float32": lambda r: PCA().fit_transform(scale(clinical(r)).astype("f4")),
    "logs": lambda r: np.hstack([x := clinical(r), np.log1p(x), x**2]),
    "binary items": lambda r: items(r, 2),
    "ordinal items": lambda r: items(r, 11),
    "total": lambda r: np.c_[x := items(r, 5), x.sum(axis=1), clinical(r)[:, 0]],
    "interactions": lambda r: PolynomialFeatures().fit_transform(scale(clinical(r))),
    "mutations": lambda r: r.random((400, 300)) < r.exponential(0.005, 300),
    "wide codes": lambda r: r.normal(size=(8, 40))[r.integers(0, 8, 400)],
    "large hospitals": lambda r: hospitals(r, 12)[:, :5],
    "small hospitals": lambda r: hospitals(r, 100),
}


@pytest.mark.parametrize("name", COINCIDING)
def test_different_people_with_equal_rows_stay_apart(name):
    table = COINCIDING[name](np.random.default_rng(0))
    assert pd.DataFrame(table).astype("f4").duplicated().any() or "hospitals" in name
    assert_same(units(table), range(len(table)))


@pytest.mark.parametrize("n_absent", [2, 60])
@pytest.mark.parametrize("fill", [np.nan, 0, -999, np.mean, np.median])
def test_unmeasured_patients_stay_apart_beside_real_repeats(fill, n_absent):
    patient = np.r_[0:400, 300:340]
    table = filled(np.random.default_rng(0), fill, n_absent)[patient]
    assert_same(units(table), patient)
    assert_same(units(scale(table)), patient)


def test_an_oversamplers_copies_are_found_in_any_order():
    random = np.random.default_rng(0)
    table = np.hstack([random.normal(size=(400, 3)), clinical(random)])
    sampler = RandomOverSampler(random_state=0)
    table = sampler.fit_resample(table, np.arange(400) % 8 == 0)[0]
    for order in (np.arange(len(table)), random.permutation(len(table))):
        assert_same(units(table[order]), sampler.sample_indices_[order])


@pytest.mark.parametrize("sizes", [[7] * 60, [30] * 40, [12] + [1] * 99])
def test_many_copies_of_a_wide_row_are_found(sizes):
    patient = np.repeat(np.arange(len(sizes)), sizes)
    table = np.random.default_rng(0).normal(size=(len(sizes), 40))
    assert_same(units(table[patient]), patient)


def test_a_copied_row_may_lie_near_the_centre():
    table = np.random.default_rng(0).normal(size=(2, 80)).T
    sampler = RandomOverSampler(random_state=0)
    table = sampler.fit_resample(table, np.arange(80) < 12)[0]
    assert_same(units(table), sampler.sample_indices_)


def test_many_categories_and_an_age_tell_copies():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.choice(["no", "yes"], (600, 24), p=[0.7, 0.3]))
    table["age"] = random.normal(70, 12, 600).round(1)
    patient = np.r_[:600, :200]
    found = units(table.iloc[patient])
    assert_same(found[:600], range(600))
    assert np.mean(found[600:] == found[:200]) > 0.95


@pytest.mark.parametrize("seed", range(10))
def test_repeats_among_a_few_rows_are_found(seed):
    random = np.random.default_rng(seed)
    patient = np.repeat(np.arange(15), random.integers(0, 5, 15))
    assert_same(units(random.random((15, 30))[patient]), patient)


@pytest.mark.parametrize("width", [5, 200])
def test_visits_may_differ_in_a_few_columns(width):
    random = np.random.default_rng(0)
    patient = np.repeat(np.arange(150), random.geometric(0.4, 150))
    table = pd.DataFrame(random.normal(size=(150, width))[patient])
    table["visit"] = table.groupby(patient).cumcount()
    table["day"] = random.integers(0, 900, len(patient))
    table["slide"] = [f"s{row}" for row in table.index]
    assert_same(units(table), patient)


def test_a_borderline_answer_does_not_follow_row_order():
    random = np.random.default_rng(0)
    n_linked = set()
    for decimals in (0, 1, 2, 3):
        table = random.normal(size=(120, 3)).round(decimals)[np.arange(160) % 120]
        table[random.random(table.shape) < 0.01] = np.nan
        order = random.permutation(160)
        assert_same(units(table[order]), units(table)[order])
        n_linked.add(159 - units(table).max())
    assert min(n_linked) == 0 < max(n_linked)


@pytest.mark.parametrize(
    ("index", "linked"),
    [
        (pd.Index(["a", "b", "a"]), True),
        (pd.Index([7, 8, 7], name="case"), True),
        (pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("a", 1)]), True),
        (pd.Index([0, 1, 0]), False),
        (pd.Index([2, 3, 2], name="row"), False),
        (pd.MultiIndex.from_tuples([(0, 0), (0, 1), (0, 0)]), False),
        (pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-01"]), False),
        (pd.Index([None, "b", None]), False),
        (pd.Index(["a", "a", "a"]), False),
    ],
)
def test_only_ids_in_the_index_link(index, linked):
    found = find_patients(pd.DataFrame(index=index))
    assert found.units.tolist() == [0, 1, 0 if linked else 2]
    assert found.copies.tolist() == [0, 1, 2]


def test_kinds_of_evidence_chain_and_templates_do_not():
    scans = scan_column(np.random.default_rng(0).random((10, 4, 4, 4)))
    frame = pd.DataFrame(
        {"a": scans[[0, 1, 2, 3, 4]], "b": scans[[5, 6, 1, 7, 8]], "atlas": scans[9]},
        index=list("vwxxz"),
    )
    found = find_patients(frame, [[1, 1, 2, 3, 4], ["site"] * 5], list(frame))
    assert found.units.tolist() == [0, 0, 0, 0, 1]
    assert found.copies.tolist() == [0, 1, 1, 2, 3]
    assert list(found.links) == ["group", "id", "scan"]
    assert link_rows(3, [[None, None, 1]]).tolist() == [0, 1, 2]


def test_tcga_slides_are_linked_by_their_genes():
    slides = real("tcga_glioma/tcga_gbmlgg_all_clean.csv.zip")
    number = slides.groupby("case_id").cumcount()
    for width in (5, 200):
        genes = slides.filter(like="_rnaseq").iloc[:, :width]
        assert_same(units(np.column_stack([genes, number])), slides["case_id"])


def test_ist_and_soop_hold_no_repeats():
    columns = ["RDELAY", "RCONSC", "SEX", "AGE", "RSLEEP", "RATRIAL", "RSBP", "STYPE"]
    ist = pd.get_dummies(real("ist/IST.csv", usecols=columns, encoding="latin-1"))
    soop = real("soop/participants.tsv", sep="\t", na_values="89+")
    soop = pd.get_dummies(soop[["age", "sex", "bmi", "nihss"]])
    for table in (ist, PCA().fit_transform(scale(ist)), soop):
        assert pd.DataFrame(table).astype("f4").duplicated().any()
        assert_same(units(table), range(len(table)))

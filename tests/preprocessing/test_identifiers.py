import numpy as np
import pandas as pd
import pytest

import skdtm
from skdtm.exceptions import DataError
from skdtm.io import read_table
from skdtm.preprocessing import refuse_group_ids
from skdtm.preprocessing._encoder import TableEncoder, record_numbers

N = 80
rng = np.random.default_rng(0)
RECORDS = {
    "drawn": rng.integers(10**7, 10**8, N),
    "drawn within a range": rng.integers(20_000_000, 26_000_000, N),
    "seven digits": rng.integers(10**6, 10**7, N),
    "serial": 40_210_000 + rng.permutation(N),
    "serial with gaps": 40_210_000 + rng.integers(1, 900, N).cumsum(),
    "two hospitals": rng.choice([11, 73], N) * 10**6 + rng.permutation(9000)[:N],
}
UNTIDY = {
    "serial and -9": np.r_[np.arange(199) + 40123456, -9],
    "drawn and nines": np.r_[rng.integers(4e7, 5e7, 199), 99999999],
    "drawn and zero": np.r_[rng.integers(1e7, 1e8, 199), 0],
    "two series": np.r_[rng.integers(1e7, 2e7, 160), rng.integers(7e7, 9e7, 40)],
}
STORAGES = {
    "integers": lambda c: c,
    "floats with gaps": lambda c: c.where(c.index % 7 > 0),
    "nullable": lambda c: c.astype("Int64").where(c.index % 7 > 0),
    "digits": lambda c: c.map("{:010}".format),
    "prefixed": lambda c: c.map("H{}".format),
    "declared": lambda c: c.astype("category"),
}
MEASUREMENTS = {
    "intracranial volume": lambda r, n: r.normal(1.5e6, 1.3e5, n),
    "platelets": lambda r, n: r.normal(250, 60, n).round() * 1e3,
    "platelets per litre": lambda r, n: r.uniform(150, 400, n).round() * 1e9,
    "library": lambda r, n: r.normal(4e7, 6e6, n),
    "expression": lambda r, n: r.negative_binomial(3, 1e-6, n),
    "bill": lambda r, n: r.lognormal(17, 1, n),
    "change": lambda r, n: r.normal(2e7, 4e7, n),
    "days": lambda r, n: r.uniform(1, 30_000, n),
    "rank": lambda r, n: r.permutation(n),
}


@pytest.mark.parametrize("rows", [1, 4, 8])
@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("kind", RECORDS)
def test_record_numbers_are_refused_whatever_their_name(kind, storage, rows):
    column = STORAGES[storage](pd.Series(RECORDS[kind].repeat(rows)))
    with pytest.raises(DataError, match=r"'x' .*looks like an ID.*group="):
        TableEncoder().fit(column.to_frame("x"))


@pytest.mark.parametrize("kind", UNTIDY)
def test_an_odd_cell_or_a_second_series_hides_no_record_number(kind):
    assert record_numbers(pd.DataFrame({"Fallnummer": UNTIDY[kind]})) == ["Fallnummer"]


@pytest.mark.parametrize("dtype", ["str", object, "category"])
@pytest.mark.parametrize(("n", "rows"), [(20, 4), (50, 4), (40, 5), (12, 15)])
def test_a_name_for_each_group_is_an_id(n, rows, dtype):
    groups = np.arange(n).repeat(rows)
    names = pd.Series(groups.clip(1)).map("Surname{}".format)  # two share a name
    frame = pd.DataFrame({"age": groups + 40, "name": names.astype(dtype)})
    with pytest.raises(DataError, match=r"'name' .*looks like an ID"):
        refuse_group_ids(frame, groups)


def test_hospitals_and_measurements_are_no_ids_of_groups():
    small, large = np.arange(300) // 5, np.arange(300) // 25
    columns = {"hospital": small, "x": large, "surgeon": np.arange(300) % 60}
    frame = pd.DataFrame(columns).map("H{}".format).assign(bmi=(small / 7).astype(str))
    for groups in (small, large):
        assert refuse_group_ids(frame, groups) is None


def test_diagnosis_codes_and_small_hospitals_pass():
    codes = rng.integers(1e8, 9e8, 12)[np.arange(200) % 12]
    for column, n_terms in [
        (pd.Categorical(codes), 11),
        ([f"SCT{code}" for code in codes], 11),
        ([f"H{i % 30}" for i in range(140)], 29),
    ]:
        assert len(TableEncoder().fit(pd.DataFrame({"x": column})).terms_) == n_terms


@pytest.mark.parametrize("n", [12, 40, 150, 3000])
@pytest.mark.parametrize("kind", MEASUREMENTS)
def test_measurements_pass_whatever_their_name(kind, n):
    random = np.random.default_rng(1)
    columns = {f"x{j}": MEASUREMENTS[kind](random, n).round() for j in range(20)}
    assert record_numbers(pd.DataFrame(columns)) == []


def test_a_name_or_other_units_mark_a_measurement():
    numbers = RECORDS["drawn"]
    table = pd.DataFrame({"x": numbers, "total_reads": numbers, "y": numbers / 1000})
    assert record_numbers(table.assign(z=numbers.astype(str))) == ["x", "z"]


@pytest.mark.parametrize("name", ["MRN", "PatientID", "record_number", "subject", "id"])
@pytest.mark.parametrize("dtype", [int, str, "category"])
def test_a_name_gives_short_ids_away(name, dtype):
    column = pd.Series(np.arange(12).repeat(30), name=name).astype(dtype)
    with pytest.raises(DataError, match="name is that of an identifier"):
        TableEncoder().fit(column.to_frame())


@pytest.mark.parametrize("name", ["site_id", "hospital_number", "ID2"])
def test_sites_pass(name):
    sites = pd.Series(np.arange(30).repeat(8), [f"p{i}" for i in range(240)], name=name)
    for column in (sites, sites.astype("category"), sites.map("H{}".format)):
        assert TableEncoder().fit(column.to_frame()).inputs_ == [name]


@pytest.mark.parametrize(
    "estimator",
    [
        skdtm.DTMClassifier(),
        skdtm.SurvivalCNNRegressor(),
        skdtm.CausalCNNClassifier(),
        skdtm.MultimodalFusionClassifier(),
        skdtm.XGBFeatureRanker(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.parametrize("ids", ["p{}", "{}"])
@pytest.mark.parametrize("rows", [4, 12])
def test_a_repeated_id_is_no_feature(tmp_path, estimator, ids, rows):
    patient = np.arange(30).repeat(rows)
    table = pd.DataFrame({"who": map(ids.format, patient), "y": patient % 2 + 1})
    table.assign(age=patient % 7, x=RECORDS["serial"][patient]).to_csv(tmp_path / "t")
    cohort = skdtm.read_cohort(tmp_path / "t", "who", repeated=True)
    for name in ("who", "x"):
        with pytest.raises(DataError, match=f"'{name}' .*looks like an ID"):
            estimator.fit(cohort[[name, "age"]], cohort["y"])


def test_a_second_id_counts_by_patient():
    patient = pd.Series(np.arange(15).repeat(10))
    table = pd.DataFrame({"tube": patient.map("T{}".format)})
    with pytest.raises(DataError, match="15 different values in 15 patients"):
        TableEncoder().fit(table.set_axis(patient.map("p{}".format)))


@pytest.mark.parametrize(
    "name", ["ist/IST.csv", "tcga_glioma/tcga_gbmlgg_all_clean.csv.zip"]
)
def test_no_real_measurement_is_refused(shared_data, name):
    assert record_numbers(read_table(shared_data / name).select_dtypes("number")) == []

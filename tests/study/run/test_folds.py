import errno
import signal
import subprocess
import sys
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from types import SimpleNamespace

import joblib
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from xgboost import XGBClassifier

import skdtm
from skdtm import DTMClassifier, SurvivalCNNRegressor
from skdtm.exceptions import DataWarning
from skdtm.study import Study
from skdtm.study.run import _fingerprint, _fit, _workers
from skdtm.study.run import _folds as _run

evaluate = partial(skdtm.evaluate, cv=3, n_resamples=20, simpler=False)


# The study dies as its fifth fit begins, with no chance to clean up.
KILLED_STUDY = """
import itertools, os, signal, sys
import joblib, skdtm
from skdtm.study.run._fit import Job

run, count = Job.run, itertools.count()

def run_or_die(job):
    if next(count) == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    return run(job)

Job.run = run_or_die
skdtm.evaluate(*joblib.load(sys.argv[1]), cv=3, simpler=False, out=sys.argv[2])
"""


@pytest.fixture(scope="module")
def inputs(stroke, quick):
    """Unseeded, augmented and an ensemble: all that could differ between runs."""
    model = DTMClassifier(image="dwi", n_members=2, **{**quick, "augment": True})
    return {"dtm": model}, stroke[["dwi", "age", "sex"]], stroke["poor_outcome"]


@pytest.fixture(scope="module")
def serial(inputs):
    return evaluate(*inputs)


@pytest.fixture
def fitted(monkeypatch):
    """The labels of the jobs that have run in this process."""
    labels, run = [], _fit.Job.run
    monkeypatch.setattr(_fit.Job, "run", lambda j: labels.append(j.label) or run(j))
    return labels


def assert_same(study, serial):
    for name in ("predictions", "metrics", "odds_ratios", "history"):
        pd.testing.assert_frame_equal(
            getattr(study, name), getattr(serial, name), check_exact=True
        )
    np.testing.assert_allclose(
        study.maps["dtm"]["maps"], serial.maps["dtm"]["maps"], atol=1e-7
    )


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_study_resumes_where_it_stopped(inputs, serial, fitted, tmp_path):
    joblib.dump(inputs, tmp_path / "inputs")
    out = tmp_path / "study"
    command = [sys.executable, "-c", KILLED_STUDY, tmp_path / "inputs", out]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert not (out / "metrics.csv").exists()

    assert_same(evaluate(*inputs, out=out), serial)
    assert len(fitted) == 9 - 4
    assert_same(Study.load(out), serial)


@pytest.fixture
def eager(monkeypatch):
    """Make every fold seem worth one of two processes."""
    monkeypatch.setattr(_run, "_SLOW", 0)
    monkeypatch.setattr(_run, "_STEADY", 0)
    monkeypatch.setattr(_run, "count_workers", lambda *_: 2)
    monkeypatch.setattr(_workers, "_cores", lambda: 2)


def test_a_study_takes_processes_unasked(inputs, serial, fitted, eager):
    assert_same(evaluate(*inputs), serial)
    assert len(fitted) == len(serial.models)  # only the first fold of each


def test_the_work_of_a_killed_process_is_done_here(inputs, serial, eager, monkeypatch):
    through_joblib = _run._through_joblib

    def die_after_one(plan, todo, verbose, n_jobs):
        for finished in through_joblib(plan, todo, verbose, 1):
            yield finished
            if n_jobs > 1:
                raise BrokenProcessPool

    monkeypatch.setattr(_run, "_through_joblib", die_after_one)
    assert_same(evaluate(*inputs), serial)


def test_a_dask_cluster_gives_the_serial_result(inputs, serial, fitted, tmp_path):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path),
    )
    with cluster, distributed.Client(cluster), joblib.parallel_config(backend="dask"):
        study = evaluate(*inputs, out=tmp_path / "study")
    assert_same(study, serial)
    assert not fitted


def test_only_what_changed_is_fitted_again(table, fitted, tmp_path):
    X, y = table[["age"]], table["poor"]
    run = partial(evaluate, cv=KFold(3, shuffle=True), out=tmp_path)

    def refitted(model, X, y, **options):
        fitted.clear()
        study = run({"m": model}, X, y, **options)
        names = {label.split("'")[1] for label in fitted}
        fresh = run({"m": model}, X, y, **options, out=None)
        pd.testing.assert_frame_equal(study.predictions, fresh.predictions)
        return names

    model, everything = LogisticRegression(), {"m", "table only", "null"}
    assert refitted(model, X, y) == everything
    assert refitted(LogisticRegression(verbose=False), X, y) == set()
    with pytest.warns(DataWarning, match="other data, settings or versions"):
        assert refitted(LogisticRegression(C=0.01), X, y) == {"m"}
        assert refitted(model, X.mask(X > 90, 90), y) == {"m", "table only"}
        assert refitted(model, X, y.mask(y.index == "p000", 1 - y)) == everything
        assert refitted(model, X, y, random_state=1) == everything


def test_a_scan_changed_in_place_is_noticed(stroke, dtm, fitted, tmp_path):
    X, y = stroke[["dwi"]].copy(), stroke["poor_outcome"]
    image, path = nib.load(X.iloc[0, 0]), tmp_path / "scan.nii"
    X.iloc[0, 0] = str(path)
    voxels, wider = image.get_fdata(), image.affine @ np.diag([1.1, 1, 1, 1])
    run = partial(evaluate, dtm, X, y, cv=2, explainer=None, out=tmp_path / "study")
    nib.Nifti1Image(voxels, image.affine).to_filename(path)
    run()
    for changed in [(voxels, wider), (voxels**2, wider)]:
        nib.Nifti1Image(*changed).to_filename(path)
        fitted.clear()
        with pytest.warns(DataWarning, match="other data"):
            run()
        assert len(fitted) == 2


def test_a_damaged_fold_is_fitted_again(table, fitted, tmp_path):
    X, y = table[["age"]], table["poor"]
    run = partial(evaluate, LogisticRegression(), X, y, out=tmp_path)
    first = run()
    path = next((tmp_path / "folds").glob("*.npz"))
    path.write_bytes(path.read_bytes()[:200])
    fitted.clear()
    pd.testing.assert_frame_equal(run().predictions, first.predictions)
    assert len(fitted) == 1


def test_a_fold_under_the_name_of_another_is_fitted_again(table, fitted, tmp_path):
    X, y = table[["age"]], table["poor"]
    run = partial(evaluate, LogisticRegression(), X, y, out=tmp_path)
    first = run()
    a, b, *_ = (tmp_path / "folds").glob("*.npz")
    a.write_bytes(b.read_bytes())
    fitted.clear()
    pd.testing.assert_frame_equal(run().predictions, first.predictions)
    assert len(fitted) == 1


WEIGHTS = {"age": 1.0}


def weighted(X):
    return X * WEIGHTS["age"]


def test_own_code_is_never_taken_to_be_the_same(table, fitted, tmp_path, monkeypatch):
    model = make_pipeline(FunctionTransformer(weighted), LogisticRegression())
    run = partial(evaluate, {"m": model}, table[["age"]], table["poor"], out=tmp_path)
    assert run().draws["m"]["auc"][0] > 0.65
    monkeypatch.setitem(WEIGHTS, "age", 0.0)
    fitted.clear()
    with pytest.warns(DataWarning, match=r"'m' \(for weighted\) is fitted afresh"):
        assert run().draws["m"]["auc"][0] == pytest.approx(0.5, abs=0.01)
    assert len(fitted) == 3


@pytest.mark.parametrize("change", ["xgboost", "imbalanced-learn", "checkout"])
def test_other_library_code_is_fitted_again(
    table, change, fitted, tmp_path, monkeypatch
):
    model = XGBClassifier(n_estimators=2)
    run = partial(evaluate, model, table[["age"]], table["poor"], out=tmp_path)
    run()
    run()
    assert len(fitted) == 9
    version = _fingerprint.version
    monkeypatch.setattr(_fingerprint, "version", lambda n: n == change or version(n))
    if change == "checkout":
        monkeypatch.setattr(_fingerprint, "_SOURCE", _fingerprint._SOURCE[1:])
    with pytest.warns(DataWarning, match="other data"):
        run()
    assert len(fitted) == 18


def test_showing_scans_retrains_nothing(stroke, dtm, fitted, tmp_path):
    X, y = stroke[["dwi", "age"]], stroke["poor_outcome"]
    run = partial(evaluate, {"m": dtm}, X, y, cv=2, out=tmp_path)
    assert not run().maps["m"]["scans"].size
    before = {path: path.read_bytes() for path in tmp_path.glob("folds/*.npz")}
    fitted.clear()
    maps = run(n_scans=3).maps["m"]
    assert not fitted and len(maps["scans"]) == len(maps["overlays"]) == 3
    assert before == {path: path.read_bytes() for path in tmp_path.glob("folds/*.npz")}
    seen = dtm.set_params(cross_fit=0).fit(X, y).loader_.load(X[["dwi"]])
    np.testing.assert_allclose(maps["scans"], seen[maps["shown"]][:, 0], atol=1e-5)
    for path in before:
        with np.load(path) as arrays:
            stored = b"".join(array.tobytes() for array in arrays.values())
        assert not any(scan.tobytes() in stored for scan in maps["scans"])


def test_a_parallel_fold_starts_no_workers_of_its_own():
    job = SimpleNamespace(run=lambda: joblib.effective_n_jobs(None))
    # As in a worker of Dask, where the default is every core of the cluster.
    with joblib.parallel_config(backend="threading", n_jobs=4):
        assert [_run._run(0, job, parallel)[1] for parallel in (True, False)] == [1, 4]


def test_a_model_that_is_its_own_baseline_is_fitted_once(table, fitted):
    study = evaluate({"m": DTMClassifier()}, table[["age"]], table["poor"])
    assert {label.split("'")[1] for label in fitted} == {"m", "null"}
    assert study.models["m"]["baseline"] == "null"


def test_baselines_stay_on_the_cpu(table, monkeypatch):
    devices, run = {}, _fit.Job.run

    def note(job):
        devices[job.label.split("'")[1]] = job.estimator.device
        return run(job)

    monkeypatch.setattr(_fit.Job, "run", note)
    model = SurvivalCNNRegressor(device="cpu", distribution="logistic")
    evaluate({"m": model}, table[["age"]], 1.0 + table["grade"])
    assert devices == dict.fromkeys(["m", "table only", "null"], "cpu")


def test_an_unwritable_folder_fails_before_training(table, fitted, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"Cannot write .*file"):
        evaluate(DTMClassifier(), table[["age"]], table["poor"], out=tmp_path / "file")
    assert not fitted


def test_a_full_disk_damages_no_earlier_output(table, tmp_path, monkeypatch):
    def files():
        return {p: p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()}

    def fill_up(file, **arrays):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    run = partial(
        evaluate, DTMClassifier(), table[["age"]], table["poor"], out=tmp_path
    )
    run()
    before = files()
    monkeypatch.setattr(np, "savez_compressed", fill_up)
    with pytest.raises(OSError, match=r"study\.npz: No space left"):
        run(n_resamples=30)
    assert files() == before


def test_a_warning_from_many_fits_is_given_once(table, recwarn):
    X = table[["age"]].assign(age=table["age"].mask(np.arange(240) == 7, 900))
    evaluate(
        {"a": DTMClassifier(), "b": DTMClassifier(distribution="normal")},
        X,
        table["poor"],
    )
    assert sum("is 900" in str(w.message) for w in recwarn) == 1

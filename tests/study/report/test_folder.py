from functools import partial

import pytest

import skdtm
from skdtm import DTMClassifier
from skdtm.exceptions import DataWarning

evaluate = partial(skdtm.evaluate, cv=3, n_resamples=20)


def test_no_old_report_lies_beside_new_results(table, tmp_path):
    run = partial(evaluate, DTMClassifier(), table[["age"]], out=tmp_path)
    study = run(table["poor"])
    old = study.export(tmp_path)
    page = study.to_html(tmp_path / "report.html").read_bytes()
    (tmp_path / "submitted.html").write_bytes(page)
    own = [tmp_path / "notes.html", tmp_path / "tables" / "patients.csv"]
    for path in own:
        path.write_text("mine")
    with pytest.warns(DataWarning, match="other data"):
        run(table["grade"])
    assert list(tmp_path.glob("*.html")) == own[:1] and own[1].exists()
    assert not any(path.exists() for path in old)
    assert (tmp_path / "earlier" / "submitted.html").read_bytes() == page

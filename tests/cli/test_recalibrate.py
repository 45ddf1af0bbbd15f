import numpy as np
import pandas as pd
import pytest

import skdtm
from tests.cli.helpers import TABLE, rewrite


@pytest.mark.parametrize(
    ("target", "classes"), [("'mrs>2'", ""), ("state", "--classes well,ill")]
)
def test_risks_come_to_match_the_new_hospital(stroke, run, target, classes):
    def outcome(table):
        return table.assign(state=np.where(table["mrs"] > 2, "Ill", "Well"))

    rewrite(outcome)
    run(f"fit {TABLE} --target {target} {classes} --features age,nihss --out m.skdtm")
    age = [816, *stroke["age"][1:]]
    rewrite(lambda t: outcome(t.assign(mrs=t["mrs"] + 1, age=age)), "new.tsv")
    output = run(f"recalibrate m.skdtm new.tsv --target {target} --out local.skdtm")
    assert f"Left out: {stroke.index[0]} (age is 816" in output
    observed, risks = (stroke["mrs"][1:] > 1).mean(), {}
    for name in ("m", "local"):
        run(f"predict {name}.skdtm new.tsv --out p.csv")
        risks[name] = pd.read_csv("p.csv").filter(regex="^p_").iloc[1:, -1]
    assert risks["m"].mean() < observed - 0.05
    assert risks["local"].mean() == pytest.approx(observed, abs=1e-3)
    assert risks["local"].corr(risks["m"], "spearman") == pytest.approx(1)


def test_a_continuous_and_a_survival_model(stroke, run):
    rewrite(lambda t: t.assign(size=t["age"] + t["nihss"] + 0.3, died=t.index % 4 > 0))
    rewrite(lambda t: t.assign(size=t["size"] * 1.2), "new.tsv")
    for outcome in ("--target size", "--target size --event died"):
        run(f"fit {TABLE} {outcome} --features age --out m.skdtm")
        run(f"recalibrate m.skdtm new.tsv {outcome} --out local.skdtm")
        before, after = (
            skdtm.load(f"{n}.skdtm").predict(stroke) for n in ("m", "local")
        )
        assert np.mean(after / before) == pytest.approx(1.2, abs=0.08)


def test_another_outcome_is_refused(stroke, run, fail):
    fit = f"fit {TABLE} --features age --out m.skdtm --target"
    assert "Odds ratios of mrs > 2" in run(f"{fit} 'mrs>2'")
    assert "Class 1 is mrs > 2" in run(f"predict m.skdtm {TABLE} --out p.csv")
    line = f"recalibrate m.skdtm {TABLE} --target mrs --out"
    assert "but the model's classes are" in fail(f"{line} local.skdtm")
    assert "is an input" in fail(f"{line} m.skdtm")
    line = f"recalibrate m.skdtm {TABLE} --out local.skdtm --target"
    for other in ("'mrs<=2'", "'mrs>3'"):
        assert "The model predicts mrs > 2" in fail(f"{line} {other}")
    assert "Class 0: 0, 1, 2." in run(f"{line} 'MRS>=3'")
    model = skdtm.load("local.skdtm")
    assert model.event_ == "mrs > 2"
    assert not hasattr(model.fit(stroke[["age"]], stroke["sex"]), "event_")
    run(f"{fit} mrs")
    assert "predicts a whole scale" in fail(f"{line} 'mrs>2'")

"""A reader with a calculator and the printed equation gets the model's predictions."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, ndtr
from sklearn.linear_model import LogisticRegression

from skdtm import DTMClassifier, DTMRegressor, SurvivalCNNRegressor, survival_target

NUMBER = r"([-+]?[\d.]+(?:e[-+]\d+)?)"
LINKS = {
    "F(z) = 1 / (1 + exp(-z))": expit,
    "standard normal": ndtr,
    "F(z) = 1 - exp(-exp(z))": lambda z: 1 - np.exp(-np.exp(z)),
    "F(z) = exp(-exp(-z))": lambda z: np.exp(-np.exp(-z)),
}
NEW = pd.DataFrame(
    {
        "age": [71, np.nan, 140, 20],
        "site": ["b", "a", None, "c"],
        "crp": [0.5, 400, np.nan, 3],
    }
)


@pytest.fixture(scope="module")
def cohort():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": random.normal(68, 11, 200).round(),
            "site": random.choice(list("abc"), 200, p=[0.3, 0.2, 0.5]),
            "crp": random.lognormal(1, 1, 200),
        }
    )
    latent = 0.05 * (X.age - 68) + (X.site == "b") + 0.1 * X.crp
    return X, (latent + random.logistic(size=200)).to_numpy()


class Paper:
    """Knows nothing of a model but the text that its equation prints."""

    def __init__(self, equation):
        self.text, table = str(equation).split("\n\n")
        self.rows = {}
        for line in table.splitlines()[2:]:
            name, part, *numbers = re.split(
                r" +(intercept|cut-point|baseline|polynomial|coefficient) +", line
            )
            self.rows.setdefault(part, {})[name] = list(map(float, numbers[0].split()))
        (self.F,) = [link for words, link in LINKS.items() if words in self.text]

    def values(self, part):
        return np.array([numbers[0] for numbers in self.rows[part].values()])

    def find(self, pattern):
        found = re.search(re.escape(pattern).replace("N", NUMBER), self.text)
        return [float(x) for x in found.groups()]

    def shift(self, X):
        total = np.zeros(len(X))
        for term, (coef, if_missing, *limits) in self.rows["coefficient"].items():
            column, _, level = term.rstrip("]").partition("[")
            x = X[column] == level if level else X[column]
            x = np.where(X[column].isna(), if_missing, x)
            total += coef * (np.clip(x, *limits) if limits else x)
        return total[:, None]

    def h(self, u):
        theta = self.values("polynomial")
        n = len(theta) - 1
        if u < 0:
            return theta[0] + self.find("theta[0] + N * u")[0] * u
        if u > 1:
            return theta[n] + self.find("] + N * (u - 1)")[0] * (u - 1)
        return sum(
            x * math.comb(n, k) * u**k * (1 - u) ** (n - k) for k, x in enumerate(theta)
        )


def test_the_intercept_is_that_of_logistic_regression(cohort):
    X, y = cohort[0][["age", "crp"]], cohort[1] > 0.5
    reference = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10)
    model = DTMClassifier().fit(X, y)
    assert_allclose(model.intercept_, reference.fit(X, y).intercept_, strict=True)


@pytest.mark.parametrize("distribution", ["logistic", "normal", "cloglog", "loglog"])
@pytest.mark.parametrize("penalty", [None, 20.0])
def test_two_classes(cohort, distribution, penalty):
    X, y = cohort[0], np.where(cohort[1] > 0.5, "bad", "good")
    model = DTMClassifier(
        classes=["good", "bad"], distribution=distribution, penalty=penalty
    ).fit(X, y)
    paper = Paper(model.equation())
    z = (paper.values("intercept") + paper.shift(NEW))[:, 0]
    direct = "P(y = bad) = F(intercept + shift)" in paper.text
    assert direct or "P(y = bad) = 1 - F(-intercept - shift)" in paper.text
    risk = paper.F(z) if direct else 1 - paper.F(-z)
    assert_allclose(risk, model.predict_proba(NEW)[:, 0], atol=2e-5)
    assert ("counts as low" in paper.text) == bool(penalty)


def test_ordered_classes(cohort):
    model = DTMClassifier().fit(cohort[0], np.digitize(cohort[1], [-1, 0.5, 2]))
    paper = Paper(model.equation())
    assert list(paper.rows["cut-point"]) == ["y <= 0", "y <= 1", "y <= 2"]
    assert "reference level is a for site" in paper.text
    cdf = paper.F(paper.values("cut-point") - paper.shift(NEW))
    assert_allclose(cdf, model.predict_cdf(NEW)[:, :-1], atol=2e-5)


def test_survival(cohort):
    time = 300 * np.exp(cohort[1] / 2)
    y = survival_target(time.clip(max=900), time < 900)
    model, times = SurvivalCNNRegressor().fit(cohort[0], y), [1, 90, 365, 2000]
    paper = Paper(model.equation(at=times))
    first, width = paper.find("u = ln(t / N) / N")
    h = [paper.h(math.log(t / first) / width) for t in times]
    assert_allclose(paper.values("baseline"), h, atol=1e-4)
    survival = 1 - paper.F(h - paper.shift(NEW))
    assert_allclose(survival, model.predict_survival_function(NEW, times), atol=5e-5)
    u = np.log(model.predict(NEW[:1])[0] / first) / width
    level = paper.shift(NEW[:1])[0] + paper.find("h = shift N.")
    assert_allclose(paper.h(u), level, atol=1e-4)


@pytest.mark.parametrize("distribution", ["logistic", "loglog"])
def test_a_score(cohort, distribution):
    y, scores = np.round(23 + 2 * cohort[1]).clip(max=30), np.array([10, 21, 25, 29])
    model = DTMRegressor(distribution=distribution, bounds=(0, 30)).fit(cohort[0], y)
    paper = Paper(model.equation())
    low, width = paper.find("u = (y - N) / N")
    h = [paper.h((x + paper.find("take y N higher")[0] - low) / width) for x in scores]
    spread, moved = (
        paper.find("shift) / N N)")
        if distribution == "loglog"
        else (*paper.find("shift) / N)"), 0)
    )
    cdf = paper.F((h - paper.shift(NEW)) / spread + moved)
    assert_allclose(cdf, model.predict_cdf(NEW, scores), atol=5e-5)
    assert "above 30 counts as 30" in paper.text


@pytest.mark.parametrize("column", ["age", "site"])
def test_a_curve_completes_the_equation(cohort, column):
    X, y = cohort[0], np.abs(cohort[0].age - 68) > 8
    settings = {"max_epochs": 5, "validation_fraction": 0, "cross_fit": 0}
    model = DTMClassifier(nonlinear=column, n_members=2, random_state=0, **settings)
    equation, curve = model.fit(X, y).equation(), model.nonlinear_curves(X)
    assert not equation.attrs["complete"]
    assert column not in set(equation["column"])
    points = curve["value" if column == "age" else "level"]
    new, paper = X[: len(curve)].assign(**{column: points}), Paper(equation)
    z = paper.values("intercept") + paper.shift(new)[:, 0] + curve["shift"]
    assert_allclose(paper.F(z), model.predict_proba(new)[:, 1], atol=2e-5)
    reference = X.age.median() if column == "age" else "a"
    assert curve["ratio"][points == reference].item() == 1
    assert_allclose(np.log(curve["ratio"]).diff(), curve["shift"].diff(), atol=1e-12)


def test_curves_of_several_columns_average_over_the_others(cohort):
    X, y = cohort[0][:80], cohort[1][:80]
    settings = {"max_epochs": 5, "validation_fraction": 0, "random_state": 0}
    model = DTMRegressor(nonlinear=["age", "crp"], **settings).fit(X, y)
    curve = model.nonlinear_curves(X).query("column == 'crp'")
    assert not np.isin(curve["value"], X.crp).any()
    ends = curve["value"].iloc[[0, -1]]
    scores = [model.network_score(X.assign(crp=x)).mean() for x in ends]
    rise = np.diff(scores + model.coef_[-1] * ends)
    assert_allclose(np.diff(curve["effect"].iloc[[0, -1]]), rise)


def test_a_model_without_terms_or_curves(cohort):
    X = np.random.default_rng(0).normal(size=(20, 1, 8, 8, 4))
    model = DTMClassifier(max_epochs=1, cross_fit=0).fit(X, np.arange(20) % 3)
    assert model.equation()["part"].tolist() == ["cut-point"] * 2
    assert "only the saved model" in str(model.equation())
    assert model.nonlinear_curves(X).empty
    assert not hasattr(SurvivalCNNRegressor(loss="mse"), "equation")
    assert not hasattr(DTMRegressor(), "intercept_")


def test_a_nearly_constant_column_has_no_curve(cohort):
    X, y = cohort[0][["age"]].assign(gcs=15), cohort[0].age > 68
    X.iloc[:2, 1] = 3, 8
    assert (
        DTMClassifier(nonlinear="gcs", max_epochs=1).fit(X, y).nonlinear_curves(X).empty
    )

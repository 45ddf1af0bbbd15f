"""Survival on TCGA gliomas: agreement with R, and the C-index beside Cox regression."""

import json

import numpy as np
import pandas as pd
from _harness import shared_data
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.linear_model import CoxPHSurvivalAnalysis

from skdtm import SurvivalCNNRegressor, survival_target
from skdtm.metrics import EventStratifiedKFold

FAMILIES = {"weibull": "cloglog", "loglogistic": "logistic", "lognormal": "normal"}
CLINICAL = ["age", "is_female"]


def agreement_with_r(patients, y, reference):
    errors = {}
    for family, expected in reference["tcga_glioma"]["fits"].items():
        coef = pd.Series(expected["shift_coef"])
        X = patients[coef.index]
        model = SurvivalCNNRegressor(order=1, distribution=FAMILIES[family]).fit(X, y)
        sign = {"weibull": -1, "loglogistic": 1, "lognormal": np.nan}[family]
        errors[family] = {
            "coef": abs(model.summary()["coef"] - coef).max(),
            "ratio": abs(model.summary()["ratio"] - np.exp(sign * coef)).max(),
            "loglik": abs(model.log_likelihood_ - expected["loglik"]),
            "median": abs(
                model.predict(X[:3]) - expected["median_of_first_three"]
            ).max(),
        }
    return pd.DataFrame(errors).T


def beside_cox(patients, y):
    genes = list(patients.filter(like="_rnaseq"))
    components = make_pipeline(StandardScaler(), PCA(20, random_state=0))
    columns = {
        "age, sex": [("passthrough", CLINICAL)],
        "age, sex, IDH1": [("passthrough", [*CLINICAL, "IDH1_mut"])],
        "age, sex, 20 RNA components": [("passthrough", CLINICAL), (components, genes)],
    }
    models = {"skdtm": SurvivalCNNRegressor(), "Cox": CoxPHSurvivalAnalysis()}
    folds = EventStratifiedKFold(5, shuffle=True, random_state=0)

    def c_index(parts, model):
        pipeline = make_pipeline(make_column_transformer(*parts), model)
        return cross_val_score(pipeline, patients, y, cv=folds).mean()

    scores = pd.DataFrame(
        {
            name: {label: c_index(parts, model) for label, parts in columns.items()}
            for name, model in models.items()
        }
    )
    return scores.assign(difference=scores["skdtm"] - scores["Cox"])


if __name__ == "__main__":
    folder = shared_data("tcga_glioma")
    slides = pd.read_csv(folder / "tcga_gbmlgg_all_clean.csv.zip")
    patients = slides.drop_duplicates("case_id").query("survival_months > 0")
    y = survival_target(patients["survival_months"], patients["censorship"] == 0)
    print(f"{len(y)} patients, {y['event'].sum()} deaths")
    print("\nMean C-index over five folds")
    print(beside_cox(patients, y).round(4))
    if (path := folder.parents[1] / "reference" / "values.json").exists():
        errors = agreement_with_r(patients, y, json.loads(path.read_text()))
        print("\nLargest absolute difference from R's survreg, with order=1")
        print(errors.to_string(float_format="{:.0e}".format))

"""Agreement of parametric survival fits with R's survreg, on TCGA gliomas."""

import json

import numpy as np
import pandas as pd
from _cohorts import tcga
from _harness import shared_data

from skdtm import SurvivalCNNRegressor

FAMILIES = {"weibull": "cloglog", "loglogistic": "logistic", "lognormal": "normal"}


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


if __name__ == "__main__":
    patients, _, y = tcga()
    reference = json.loads(shared_data("../reference/values.json").read_text())
    print("Largest absolute difference from R's survreg, with order=1")
    errors = agreement_with_r(patients, y, reference)
    print(errors.to_string(float_format="{:.0e}".format))

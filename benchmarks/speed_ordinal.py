"""Fit proportional odds with standard errors on IST, beside statsmodels.

Data: the International Stroke Trial database (Sandercock, Niewada, Czlonkowska and
the IST Collaborative Group, 2011; ODC-By), under the folder that SKDTM_DATA names.
"""

from functools import partial

import numpy as np
import pandas as pd
from _harness import arguments, compare, shared_data
from statsmodels.miscmodels.ordinal_model import OrderedModel

from skdtm import DTMClassifier

ADMISSION = [
    "RDELAY",
    "AGE",
    "RSBP",
    "RCONSC",
    "SEX",
    "RSLEEP",
    "RCT",
    "RVISINF",
    "STYPE",
    *(f"RDEF{i}" for i in range(1, 7)),
]


def read_ist(path):
    table = pd.read_csv(path, usecols=[*ADMISSION, "OCCODE"], encoding="latin-1")
    table = table[table["OCCODE"].between(1, 4)]
    return pd.get_dummies(table[ADMISSION], drop_first=True, dtype=float), table[
        "OCCODE"
    ]


def ours(X, y):
    return (
        DTMClassifier().fit(X, y).summary().loc[X.columns, ["coef", "se"]].to_numpy().T
    )


def statsmodels(X, y):
    # BFGS on standardised columns is the fastest setting that we found.
    scale = X.std().to_numpy()
    model = OrderedModel(y.to_numpy(), (X - X.mean()).to_numpy() / scale, distr="logit")
    fit = model.fit(method="bfgs", maxiter=500, disp=False)
    return np.array([fit.params, fit.bse])[:, : len(scale)] / scale


def agree(ours, theirs):
    """Allow coefficients and errors to differ by a twentieth of a standard error."""
    return (np.abs(ours - theirs) < 0.05 * ours[1]).all()


def main():
    args = arguments(__doc__)
    X, y = read_ist(shared_data("ist/IST.csv"))
    if args.small:
        X, y = X.iloc[:1000, :8], y.iloc[:1000]
    ours(X, y)  # torch's one-off imports
    peers = {"statsmodels": partial(statsmodels, X, y)}
    title = f"Ordinal fit with standard errors, {len(X)} rows of {X.shape[1]} terms"
    compare(title, partial(ours, X, y), peers, agree=agree, target=30, repeats=3)


if __name__ == "__main__":
    main()

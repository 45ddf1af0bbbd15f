"""What the tests of this folder share."""

from functools import partial

import skdtm

evaluate = partial(skdtm.evaluate, cv=3, n_resamples=30, explainer=None)

FEATURES = ["age", "sex"]


def values(study, model):
    return study.metrics.set_index(["model", "metric"]).loc[model, "value"]


def rows(study, model):
    return study.predictions[study.predictions["model"] == model]

"""The study's question, and its answer in plain words."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from skdtm.exceptions import listing
from skdtm.study.report._blocks import SIMPLER, change, p_value, records
from skdtm.study.report._metrics import familiar, metric_label
from skdtm.study.report._names import Labels
from skdtm.study.report._prose import alike
from skdtm.study.report._sites import spread
from skdtm.study.results._findings import Findings
from skdtm.study.results._scoring import holm

NEGLIGIBLE = 0.005  # in NLL: half a percent of the probability of what happened
NOTICE = (
    "Made with research software. It is not a medical device, and these results must "
    "not guide the care of a patient."
)
CAVEAT = (
    "Each patient was predicted by a model that had not seen them. The intervals are "
    "conditional on the fitted models: they allow for the choice of patients to test "
    "on, but not for how training on other patients would change the models."
)

_HEADLINES = {
    "better": "Yes. Predictions are better with the scans.",
    "worse": "No. Predictions are worse with the scans.",
    "unclear": "Uncertain. The difference could be chance.",
}
_TESTED = {"nll": "likelihood", "c_index": "C index", "mse": "squared error"}
_FINDINGS = {"better": "better", "worse": "worse", "unclear": "not clearly different"}


@dataclass
class Answer:
    """Whether one model beats its baseline, and each `simpler` explanation.

    `gain` is the difference in the tested `metric` and its interval, as shares of the
    plot's half width, with improvement to the right.
    """

    model: str
    tone: str
    headline: str
    sentences: list[str]
    metric: str
    gain: np.ndarray
    simpler: list[tuple[str, str]] = field(default_factory=list)
    warning: str = ""
    sites: str = ""


def answers(study: Findings) -> tuple[str, list[Answer]]:
    """Ask the study's question, and answer it for each model that it concerns."""
    question, names = _question(study.models)
    tests = _tests(study, [(name, study.models[name]["baseline"]) for name in names])
    return question, [_answer(study, test, len(tests)) for test in records(tests)]


def leakage(study: Findings) -> str:
    """Warn of columns that give the outcome away."""
    if study.flags.empty:
        return ""
    columns = listing(map(Labels(study).column, study.flags["column"]))
    return (
        f"The outcome is nearly determined by {columns}. Unless that is known at the "
        "time of prediction, every result below is too good."
    )


def simpler_tests(study: Findings, name: str) -> pd.DataFrame:
    """Test a model against each of its simpler explanations, if it has any."""
    others = study.models[name]["simpler"]
    return _tests(study, [(name, x) for x in others]) if others else pd.DataFrame()


def difference(study: Findings, a: str, b: str, metric: str) -> Any:
    """Return the row that compares two models in one metric."""
    return records(study.compare(a, b, metric))[0]


def _question(models: dict[str, dict[str, Any]]) -> tuple[str, list[str]]:
    own = [name for name, model in models.items() if model["role"] == "model"]
    imaging = [name for name in own if models[name]["scans"]]
    if not imaging:
        return "Does the model beat its baseline?", own
    if all(models[models[name]["baseline"]]["role"] == "null" for name in imaging):
        return "Do the scans predict the outcome?", imaging
    # Only a model that reads both can show what the scans add.
    if both := [
        n for n in imaging if set(models[n]["columns"]) > set(models[n]["scans"])
    ]:
        return "Does imaging add anything to the table?", both
    return "Do the scans alone predict better than the table?", imaging


def _tests(study: Findings, pairs: list[tuple[str, str]]) -> pd.DataFrame:
    """Test each pair by its likelihood if it has one, and give the `tone` found."""
    found = []
    for a, b in pairs:
        shared = study.draws[a].keys() & study.draws[b].keys()
        metric = next(m for m in _TESTED if m in shared)
        found.append(study.compare(a, b, metric))
    tests = pd.concat(found, ignore_index=True)
    tests["p_adjusted"] = holm(tests["p"])
    tests["direction"] = np.where(tests["metric"] == "c_index", 1, -1)
    tone = np.where(tests["direction"] * tests["difference"] > 0, "better", "worse")
    return tests.assign(tone=np.where(tests["p_adjusted"] < 0.05, tone, "unclear"))


def _answer(study: Findings, test: Any, n_tests: int) -> Answer:
    gain = test.direction * np.array([test.difference, test.ci_low, test.ci_high])
    twins = study.models[test.model]["same_model"]
    slight = twins and test.metric == "nll" and abs(gain[0]) < NEGLIGIBLE
    tone = "unclear" if slight else test.tone
    sentences = _comparison(study, test, n_tests)
    headline = _HEADLINES[tone]
    if slight and test.tone != "unclear":
        headline = "Uncertain. The difference is too small to count."
        sentences.append(
            f"A difference under {NEGLIGIBLE} does not count, since the interval "
            "leaves out how a model varies from one seed to the next."
        )
    null = next(name for name, model in study.models.items() if model["role"] == "null")
    over_null = difference(study, test.model, null, test.metric).difference
    if test.against != null and test.direction * over_null <= 0:
        sentences.append(
            f"In {_TESTED[test.metric]}, it did no better than a model that knows "
            "nothing about the patient."
        )
    if tone != "unclear" and not twins:
        # Against another kind of model, a difference need not be due to the scans.
        headline = f"It predicts {tone} than its baseline."
    gain = np.nan_to_num(gain / max(np.abs(gain).max(), 1e-12))
    answer = Answer(test.model, tone, headline, sentences, _TESTED[test.metric], gain)
    answer.sites = spread(study, test.model)
    for other in records(simpler_tests(study, test.model)):
        _add_simpler(study, answer, test, other)
    return answer


def _comparison(study: Findings, test: Any, n_tests: int) -> list[str]:
    """Give the familiar metric first, and then the test."""
    if study.models[test.against]["role"] == "null":
        against = "a model that knows nothing about the patient"
    elif study.models[test.model]["same_model"]:
        against = "the same model without scans"
    elif study.settings.get("n_genes"):
        against = f"a regression on the table and the genes (“{test.against}”)"
    else:
        against = f"a plain regression on the table (“{test.against}”)"
    p = _p(test) + f", corrected for {n_tests} models" * (n_tests > 1)
    metric = familiar(study, test.model, test.against)
    lead = difference(study, test.model, test.against, metric)
    first = f"{_pair(study, lead)} for {against}: a difference of "
    if metric == test.metric:
        return [f"{first}{_change(test, f'; {p}')}."]
    return [
        f"{first}{_change(lead)}.",
        f"The verdict rests on the {_TESTED[test.metric]}. {_pair(study, test)} (lower "
        f"is better): a difference of {_change(test, f'; {p}')}.",
    ]


def _add_simpler(study: Findings, answer: Answer, test: Any, other: Any) -> None:
    """Say what a model adds to one simpler explanation, and let that qualify a yes."""
    record = study.models[other.against]
    # One of the user's own models may be just that explanation.
    role, what = record["role"], SIMPLER.get(record["role"], f"“{other.against}”")
    metric = familiar(study, test.model, other.against)
    lead = difference(study, test.model, other.against, metric)
    tested = f"{_TESTED[other.metric]}, {_p(other)}"
    answer.simpler.append(
        (
            f"Against {what}: {_FINDINGS[other.tone]} ({tested}).",
            f"{_pair(study, lead)} for “{other.against}”: a difference of "
            f"{_change(lead)}.",
        )
    )
    if role not in SIMPLER:
        return
    (alone,) = records(_tests(study, [(other.against, record["baseline"])]))
    if answer.tone != "better":
        # The question was about imaging, and this model is not all that imaging can do.
        helps = role != "acquisition" and alone.tone == "better"
        if helps and answer.tone == "unclear":
            answer.headline = f"Uncertain for this model, but {what} did help."
        return
    yes = "Yes" if study.models[test.model]["same_model"] else "It beats its baseline"
    if role == "volume" and other.tone != "better" and not answer.warning:
        answer.headline = f"{yes}, but not clearly more than lesion volume does."
    if role != "acquisition" or alone.tone != "better":
        return
    own = difference(study, test.model, test.against, alone.metric)
    share = alone.difference / own.difference
    part = f"{share:.0%} of the model's gain" if share < 1 else "the model's whole gain"
    answer.warning = (
        "Voxel size, field of view, sharpness and noise alone predict the outcome "
        f"({_p(alone)}), and match {part} in {answer.metric}. The model may "
        "have learned which patients got which kind of scan, which need not hold in "
        "another hospital."
    )
    if other.tone != "better":
        answer.headline = f"{yes}, but acquisition alone may explain the gain."


def _p(test: Any) -> str:
    text = f"p {'' if test.p_adjusted < 0.001 else '= '}{p_value(test.p_adjusted)}"
    return text.replace(" ", "\N{NO-BREAK SPACE}")


def _change(row: Any, more: str = "") -> str:
    cell = change(row, "+")
    interval = f"95% interval {cell.note}" if cell.note else "no interval"
    return f"{cell.text} ({interval}{more})"


def _pair(study: Findings, row: Any) -> str:
    a, b = alike(*(study.draws[m][row.metric][0] for m in (row.model, row.against)))
    return f"{metric_label(study, row.metric).text} was {a}, against {b}"

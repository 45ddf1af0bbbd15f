"""Save tiny studies of phantoms in the current format, for later versions to open.

Run it once after raising `FORMAT`. It never replaces a file that exists.
"""

from pathlib import Path

from skdtm import DTMClassifier, SurvivalCNNRegressor, evaluate, survival_target
from skdtm.datasets import make_stroke_cohort
from skdtm.persistence._migrate_study import FORMAT

cohort = make_stroke_cohort(50, shape=(8, 8, 8), random_state=0).frame
X, grade = cohort[["dwi", "age", "sex"]], cohort["mrs"].clip(2, 4)
time = survival_target(900 - 100 * cohort["mrs"] - cohort["age"], cohort["nihss"] > 4)
dtm = DTMClassifier(image="dwi", image_shape=(4, 4, 4), backbone=(4,), max_epochs=1)
studies = {
    "ordinal": (dtm, X[:40], grade[:40], {"test": (X[40:], grade[40:]), "n_scans": 2}),
    "survival": (SurvivalCNNRegressor(), X[["age"]][:24], time[:24], {}),
}
for name, (model, table, y, options) in studies.items():
    path = Path(__file__).parent / f"fixtures/studies/{name}_format_{FORMAT}.npz"
    if not path.exists():
        study = evaluate(model, table, y, cv=2, n_resamples=5, verbose=False, **options)
        study.save(path)
        leading = study.metrics.groupby("model").head(3)
        leading[["model", "metric", "value"]].to_csv(
            path.with_suffix(".csv"), index=False
        )

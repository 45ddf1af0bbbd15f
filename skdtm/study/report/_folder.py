"""Keep the reports of an earlier study from lying beside the results of a new one."""

import re
from pathlib import Path

REPORT = "report.html"

# In the footer of every report.
_MARK = b"This page works offline. It holds no file paths"
_EXPORTED = re.compile(
    r"tables/(outside_)?(cohort|metrics|class_metrics|comparisons|ratios"
    r"|proportional_odds|subgroups|referral)\.csv"
    r"|figures/(outside_)?(roc|calibration|decision_curve|confusion|agreement|forest"
    r"|risk_groups|survival_curves|(training|mean_maps|similarity)_\d+)\.svg"
)


def clear_reports(folder: Path) -> None:
    """Delete the report and its export; set aside those that the user has named."""
    clear_export(folder)
    for page in list(folder.glob("*.html")):
        if not page.is_file() or _MARK not in page.read_bytes():
            continue
        if page.name == REPORT:
            page.unlink()
        else:
            (folder / "earlier").mkdir(exist_ok=True)
            page.replace(folder / "earlier" / page.name)


def clear_export(folder: Path) -> None:
    """Delete the files of an earlier `Study.export`, and no others."""
    # Without these two, a file such as tables/cohort.csv is the user's own.
    if all((folder / f"tables/{n}.csv").is_file() for n in ("metrics", "comparisons")):
        for path in [*folder.glob("tables/*.csv"), *folder.glob("figures/*.svg")]:
            if _EXPORTED.fullmatch(path.relative_to(folder).as_posix()):
                path.unlink()

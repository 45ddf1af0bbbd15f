"""Cross-validated studies and their report."""

from skdtm.study._evaluate import evaluate
from skdtm.study._study import Study
from skdtm.study.plan._candidates import user_candidate as user_candidate
from skdtm.study.plan._cohort import KEPT as KEPT
from skdtm.study.plan._cohort import Cohort as Cohort
from skdtm.study.plan._cohort import link_patients as link_patients
from skdtm.study.plan._cohort import read_rows as read_rows
from skdtm.study.plan._cohort import statuses as statuses
from skdtm.study.plan._outcomes import Classes as Classes
from skdtm.study.plan._target import read_outcome as read_outcome
from skdtm.study.results._describe import readable as readable
from skdtm.study.results._describe import telltale_columns as telltale_columns
from skdtm.study.results._ratios import with_coefficients as with_coefficients
from skdtm.study.run._outputs import REPORT as REPORT

__all__ = ["Study", "evaluate"]

"""Seeded synthetic cohorts with planted truth."""

from skdtm.datasets._glioma import make_glioma_cohort
from skdtm.datasets._multimodal import make_multimodal_cohort
from skdtm.datasets._stroke import make_stroke_cohort
from skdtm.datasets._subtype import make_subtype_cohort

__all__ = [
    "make_glioma_cohort",
    "make_multimodal_cohort",
    "make_stroke_cohort",
    "make_subtype_cohort",
]

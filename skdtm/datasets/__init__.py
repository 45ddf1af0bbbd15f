"""Seeded synthetic cohorts with planted truth."""

from skdtm.datasets._stroke import make_stroke_cohort

__all__ = ["make_stroke_cohort"]

"""Seeded synthetic cohorts with planted truth."""

"""Displays that draw results and keep the numbers they drew."""

from skdtm.plot._survival_agreement import (
    SurvivalCalibrationDisplay,
    SurvivalTimeDisplay,
)
from skdtm.plot._survival_curves import RiskGroupDisplay, SurvivalCurveDisplay

__all__ = [
    "RiskGroupDisplay",
    "SurvivalCalibrationDisplay",
    "SurvivalCurveDisplay",
    "SurvivalTimeDisplay",
]

"""Save and load fitted models, without patients and without running code."""

from skdtm.persistence._file import load, save

__all__ = ["load", "save"]

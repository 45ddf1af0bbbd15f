"""Save and load models and studies, without running code."""

from skdtm.persistence._archive import read_archive as read_archive
from skdtm.persistence._archive import write_archive as write_archive
from skdtm.persistence._file import load, save

__all__ = ["load", "save"]

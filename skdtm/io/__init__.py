"""Read cohort tables, scans and gene graphs."""

from skdtm.io._brats import read_brats, read_brats_survival
from skdtm.io._cohort import read_cohort
from skdtm.io._scan_cells import scan_column
from skdtm.io._scan_loader import ScanLoader
from skdtm.io._scan_stack import ScanStack
from skdtm.io._table import read_table

__all__ = [
    "ScanLoader",
    "ScanStack",
    "read_brats",
    "read_brats_survival",
    "read_cohort",
    "read_table",
    "scan_column",
]

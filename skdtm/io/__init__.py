"""Read cohort tables, scans and gene graphs."""

from skdtm.io._scan_cells import scan_column
from skdtm.io._scan_loader import ScanLoader
from skdtm.io._scan_stack import ScanStack

__all__ = ["ScanLoader", "ScanStack", "scan_column"]

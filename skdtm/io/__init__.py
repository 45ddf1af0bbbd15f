"""Read cohort tables, scans and gene graphs."""

from skdtm.io._brats import read_brats, read_brats_survival
from skdtm.io._cohort import read_cohort
from skdtm.io._gene_files import read_gene_graph
from skdtm.io._gene_graph import GeneGraph
from skdtm.io._scan_cells import scan_column
from skdtm.io._scan_loader import ScanLoader
from skdtm.io._scan_stack import ScanStack
from skdtm.io._table import read_table

__all__ = [
    "GeneGraph",
    "ScanLoader",
    "ScanStack",
    "read_brats",
    "read_brats_survival",
    "read_cohort",
    "read_gene_graph",
    "read_table",
    "scan_column",
]

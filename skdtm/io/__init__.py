"""Read cohort tables, scans and gene graphs."""

from skdtm.io._brats import read_brats, read_brats_survival
from skdtm.io._cohort import read_cohort
from skdtm.io.genes._files import read_gene_graph
from skdtm.io.genes._graph import GeneGraph
from skdtm.io.scans._cells import scan_column
from skdtm.io.scans._loader import ScanLoader
from skdtm.io.scans._stack import ScanStack
from skdtm.io.tables._table import read_table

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

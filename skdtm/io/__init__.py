"""Read cohort tables, scans and gene graphs."""

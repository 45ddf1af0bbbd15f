"""The report: one page, its parts as files, or a few lines of text."""

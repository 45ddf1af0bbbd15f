"""The report of a study: its content as plain blocks, and their rendering."""

from skdtm.study.report._page import write_html, write_parts

__all__ = ["write_html", "write_parts"]

"""Survival from scans and a table."""

"""Displays that draw results and keep the numbers they drew."""

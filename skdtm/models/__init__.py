"""The estimators and their shared base."""

"""Tuned kernels, each tested against its plain twin."""

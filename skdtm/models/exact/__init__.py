"""The exact solver, and the linear terms that it fits."""

"""The likelihood of transformation models, and their networks."""

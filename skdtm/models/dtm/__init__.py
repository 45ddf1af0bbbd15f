"""The deep transformation model."""

"""The encoders and layers of the fusion model."""

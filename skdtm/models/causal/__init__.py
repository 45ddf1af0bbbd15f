"""The causal convolutional classifier."""

"""The causal convolutional network, and its loss."""

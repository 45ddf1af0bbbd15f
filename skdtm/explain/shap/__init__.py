"""DeepSHAP: DeepLIFT's rules, and integrated gradients where they fail."""

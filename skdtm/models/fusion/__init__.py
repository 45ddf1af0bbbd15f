"""The multimodal fusion classifier."""

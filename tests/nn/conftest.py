import pytest
import torch

from skdtm.nn import ConvBackbone


@pytest.fixture
def threads():
    """Set torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def build():
    """Make a backbone with biases, and a batch of scans for it."""

    def make(shape, filters, conv="3d"):
        torch.manual_seed(0)
        channels = shape[1] * (shape[4] if conv == "2d" else 1)
        backbone = ConvBackbone(channels, filters, conv)
        for block in backbone.blocks:
            torch.nn.init.normal_(block.conv.bias, std=0.1)
        return backbone.eval(), torch.randn(shape)

    return make

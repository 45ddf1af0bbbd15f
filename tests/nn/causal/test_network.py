import pytest
import torch
from torch import nn

from skdtm.nn import CausalNetwork
from skdtm.nn.causal._network import VARIANTS, CausalConv

POSITIONS = [0, 1, 1, 1, 2, 3, 3, 4, 5, 6]


def random_network(variant="V4", positions=POSITIONS, kernel_size=3, seed=0):
    torch.manual_seed(seed)
    network = CausalNetwork(positions, 3, variant, 6, kernel_size).double()
    for weight in network.parameters():
        nn.init.normal_(weight, std=0.4)
    return network


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kernel_size", [2, 3, 5])
def test_no_position_depends_on_a_later_feature(variant, kernel_size):
    network = random_network(variant, kernel_size=kernel_size)
    table = torch.randn(50, len(POSITIONS), dtype=torch.float64)
    before = network.feature_maps(table)
    for rank in range(7):
        changed = table + (torch.tensor(POSITIONS) == rank)
        for name, after in network.feature_maps(changed).items():
            moved = (after != before[name]).any(dim=2).any(dim=0).nonzero()
            assert moved.min() == (rank if name == "first" else rank // 2)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (2, 2), (5, 1)])
def test_convolution_equals_left_padded_conv1d(size, stride):
    conv, x = CausalConv(4, 6, size, stride), torch.randn(5, 10, 4)
    kernel = conv.linear.weight.view(6, size, 4).mT
    dense = nn.functional.conv1d(
        nn.functional.pad(x.mT, (size - 1, 0)), kernel, conv.linear.bias
    )
    torch.testing.assert_close(conv(x), dense.relu().mT[:, stride - 1 :: stride])


def test_default_size_is_in_the_papers_range():
    network = CausalNetwork(range(93), 5)
    assert 9_000 <= sum(weight.numel() for weight in network.parameters()) <= 13_000

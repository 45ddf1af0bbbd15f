import copy

import pytest
import torch
from torch import nn

from skdtm.nn import CausalNetwork, KLFocalLoss
from skdtm.nn.causal._network import VARIANTS, CausalConv
from skdtm.nn.causal._stack import CausalStack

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


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("positions", "kernel_size", "n_members", "n_rows"),
    [
        (POSITIONS, 3, 3, 9),
        (POSITIONS[:-1], 4, 1, 1),
        ([0], 2, 2, 4),
        ([0, 1], 6, 2, 70),
    ],
)
def test_stack_has_the_members_logits_and_gradients(
    variant, positions, kernel_size, n_members, n_rows
):
    members = [
        random_network(variant, positions, kernel_size, m) for m in range(n_members)
    ]
    stack = CausalStack(members, KLFocalLoss(reduction="none"))
    tables = torch.randn(n_rows, n_members, len(positions), dtype=torch.float64)
    targets = {
        "stratum": torch.randint(3, (n_rows, n_members)),
        "weight": torch.rand(n_rows, n_members, dtype=torch.float64),
    }
    stack(table=torch.randn(32, len(positions)))  # leaves other rows in the buffers
    for scale in (2, 1):
        stack.objective({"table": scale * tables}, targets)["task"].backward()
    mean = sum(member(tables[:, 0]) for member in members) / n_members
    torch.testing.assert_close(stack(table=tables[:, 0]), mean)
    for m, member in enumerate(members):
        own = {name: target[:, m] for name, target in targets.items()}
        member.objective({"table": tables[:, m]}, own)["task"].backward()
    for weight in stack.parameters():
        weight.data = n_members * weight.grad
    for member in stack.separate():
        for weight in member.parameters():
            torch.testing.assert_close(weight.data, weight.grad)


def test_members_get_back_what_the_stack_learned():
    members = [random_network(seed=m) for m in range(2)]
    before = copy.deepcopy(members)
    stack = CausalStack(members, KLFocalLoss(reduction="none"))
    for weight in stack.parameters():
        weight.data *= 2
    for old, new in zip(before, stack.separate(), strict=True):
        for a, b in zip(old.parameters(), new.parameters(), strict=True):
            assert torch.equal(2 * a, b)

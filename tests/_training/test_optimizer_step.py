import copy

import torch

from skdtm._training._optimizer import Optimizer
from skdtm.nn import CausalNetwork


def test_steps_equal_those_of_torchs_adamw():
    ours = CausalNetwork(range(4), 3)
    theirs = copy.deepcopy(ours)
    groups = [
        {"params": [w for w in theirs.parameters() if w.ndim > 1], "weight_decay": 0.3},
        {"params": [w for w in theirs.parameters() if w.ndim == 1], "weight_decay": 0},
    ]
    optimizers = Optimizer(ours, 0.01, 0.3), torch.optim.AdamW(groups, 0.01, fused=True)
    table = torch.randn(8, 4)
    for network, optimizer in zip((ours, theirs), optimizers, strict=True):
        for _ in range(5):
            optimizer.zero_grad()
            (network(table) - table[:, :3]).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())

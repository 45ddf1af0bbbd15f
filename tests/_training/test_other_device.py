"""What can be checked of the GPU path without a GPU.

Tensors on torch's meta device have no values. So a step fails there if it reads one,
which on a GPU would wait for the queue, or if it mixes in a tensor from the CPU.
"""

import pytest
import torch
from skorch.callbacks import Callback

from skdtm.models import _base
from tests.persistence.make_fixtures import SETTINGS, fit_tiny


class TwoStepsTaken(Exception):
    pass


class StopAfterTwoSteps(Callback):
    steps = 0

    def on_batch_end(self, net, loss, **_):
        assert loss.is_meta
        self.steps += 1
        if self.steps == 2:
            raise TwoStepsTaken


@pytest.mark.parametrize("name", SETTINGS)
def test_a_training_step_stays_on_its_device(monkeypatch, name):
    monkeypatch.setattr(_base, "resolve_device", lambda _: torch.device("meta"))
    with pytest.raises(TwoStepsTaken):
        steps = [StopAfterTwoSteps()]
        fit_tiny(name, batch_size=8, validation_fraction=0, callbacks=steps)

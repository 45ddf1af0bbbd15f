"""Bring the state of an estimator from an earlier model format to the current one."""

from collections.abc import Callable
from typing import Any

import numpy as np

State = dict[str, Any]

_TRANSFORMATION = {"skdtm.DTMClassifier", "skdtm.SurvivalCNNRegressor"}


def migrate(name: str, state: State, version: int) -> State:
    """Update the state of an object of class `name`, as format `version` held it."""
    for step in _STEPS[version - 1 :]:
        step(name, state)
    return state


def _from_1(name: str, state: State) -> None:
    """All members shared one inner split."""
    if name in _TRANSFORMATION:
        state["inner_split"] = "shared"
    if "validation_mask_" in state:
        state["validation_masks_"] = state.pop("validation_mask_")[None]


def _from_2(name: str, state: State) -> None:
    """There were no penalties or imputations."""
    if "nets_" not in state:
        return
    if "classes_" in state:
        state.setdefault("ranks_", np.arange(len(state["classes_"])))
    if name in _TRANSFORMATION:
        state["gene_inputs_"] = None
    if "estimates_" in state:
        del state["coef_"]
        state["limits_"] = endless = np.full(state["estimates_"].shape[1], np.inf)
        state["estimates_"] = np.vstack([state["estimates_"], endless])  # their df
        state |= {"penalty_": {}, "methods_": [], "network_weights_": {}}
        state["lessons_"] = [{"n_rows": 0, "digest": "unknown"}]


_STEPS: list[Callable[[str, State], None]] = [_from_1, _from_2]
FORMAT = len(_STEPS) + 1

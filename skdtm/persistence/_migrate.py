"""Bring the state of an object from an earlier format to the current one."""

from typing import Any


def migrate(name: str, state: dict[str, Any], saved_format: int) -> dict[str, Any]:
    """Return the attributes that the class of this name has today."""
    if saved_format < 2:
        # All members of an ensemble shared one inner split.
        if name in ("skdtm.DTMClassifier", "skdtm.SurvivalCNNRegressor"):
            state["inner_split"] = "shared"
        if name.startswith("skdtm.") and "validation_mask_" in state:
            state["validation_masks_"] = state.pop("validation_mask_")[None]
    return state

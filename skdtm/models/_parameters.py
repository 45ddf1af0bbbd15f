"""The parameters that all estimators share, and skorch's nested ones."""

from collections.abc import Collection, Mapping
from numbers import Integral, Real
from os import PathLike
from typing import Any

from torch import nn

from skdtm._training import Schedule, check_names, named_callbacks, nested_names
from skdtm._validation import HasMethods, Interval, Options, StrOptions
from skdtm.io import GeneGraph
from skdtm.nn import DISTRIBUTIONS, Augment, Network

COUNT = [Interval(Integral, 1, None, closed="left")]
WEIGHT = [Interval(Real, 0, None, closed="left")]
_NONE_OR_SEVERAL = [Interval(Integral, 2, None, closed="left"), Options(Integral, {0})]

CONSTRAINTS: dict[str, Any] = {
    # Inputs
    "image": [str, Integral, list, tuple, None],
    "image_shape": "no_validation",  # the loader checks its own settings
    "normalize": "no_validation",
    "align": [StrOptions({"mni", "rigid"}), None],
    "mask": [str, callable, None],
    "genes": [str, "array-like", dict, callable, None],
    "gene_graph": [GeneGraph, str, PathLike, "array-like", "sparse matrix", None],
    "group": [str, None],
    "missing": [dict, None],
    # Linear terms
    "distribution": [StrOptions(set(DISTRIBUTIONS))],
    "penalty": [StrOptions({"auto"}), Interval(Real, 0, None, closed="neither"), None],
    "n_imputations": _NONE_OR_SEVERAL,
    "cross_fit": _NONE_OR_SEVERAL,
    # Classes
    "criterion": [type, nn.Module, None],
    "class_weight": [StrOptions({"balanced"}), dict, None],
    "sampler": [HasMethods(["fit_resample"]), None],
    "calibrate": ["boolean"],
    # Training
    "augment": ["boolean", Augment],
    "backbone": [str, PathLike, nn.Module, list, tuple, None],
    "n_members": COUNT,
    "max_epochs": COUNT,
    "batch_size": COUNT,
    "optimizer": [type],
    "learning_rate": [Interval(Real, 0, None, closed="neither")],
    "patience": [*COUNT, None],
    "validation_fraction": [Interval(Real, 0, 1, closed="left")],
    "inner_split": [StrOptions({"rotating", "shared"})],
    "warm_start": ["boolean"],
    "callbacks": [list, tuple, None],
    "device": [str],
    "n_jobs": [Integral, None],
    "verbose": ["verbose"],
    "random_state": ["random_state"],
}

# Without these, the fitted weights have no meaning.
_STRUCTURE = {
    *("image", "mask", "genes", "gene_graph", "nonlinear", "backbone", "image_term"),
    *("distribution", "inner_split"),
    *("loss", "order", "conv", "variant", "filters", "kernel_size"),
    *("confounders", "fusion", "shortcuts", "width", "module__width"),
}


def restructures(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """Tell whether new values of the parameters describe another network."""
    return any(
        # Genes and graphs come in forms that cannot be compared by value.
        new[name] is not old.get(name)
        and (name in ("genes", "gene_graph") or new[name] != old.get(name))
        and (name != "loss" or "mse" in (new[name], old[name]))
        for name in new.keys() & _STRUCTURE
    )


def check_nested(
    owner: str,
    names: Collection[str],
    params: Mapping[str, Any],
    network: type[Network],
    criterion: Any,
    schedule: Schedule,
) -> None:
    """Refuse names that are neither in `params` nor a setting of one of the parts."""
    given = params.get("criterion")
    if isinstance(given, nn.Module) and any(x.startswith("criterion__") for x in names):
        raise ValueError("criterion__* needs a class as criterion, not an instance.")
    parts = {"optimizer": params["optimizer"]}
    if isinstance(criterion, type):
        parts["criterion"] = criterion
    if "augment" in params:
        parts["augment"] = Augment
    for name, callback in named_callbacks(schedule, 1, params["callbacks"]).items():
        parts[f"callbacks__{name}"] = callback
    nested = [name for item in parts.items() for name in nested_names(*item)]
    modules = [f"module__{name}" for name in network.settings]
    check_names(owner, names, [*params, *nested, *modules, "optimizer__param_groups"])

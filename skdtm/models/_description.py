"""What a model says of itself to studies, commands and explainers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from skdtm.io import Grid, Scaling, ScanLoader
from skdtm.models._scans import ScanInputs

__all__ = ["Description"]


@dataclass(frozen=True)
class Description:
    """Which columns a model reads, and what it predicts.

    Attributes
    ----------
    outcome : {"nominal", "ordinal", "survival"}
        The kind of outcome; two classes count as either of the first two.
    scans : list of str
        The columns of scans, in the order of their channels.
    mask : str or None
        The column of brain masks.
    table : list of str
        The other features, genes included.
    fit_only : list of str
        Columns, such as the group, that `fit` reads and prediction does not.
    needs_scans : bool
        False if a patient may lack the scans.
    has_network : bool
        False if the model is fitted exactly.
    loader : ScanLoader or None
        What reads the scans, or with a frozen backbone those of the first column;
        unfitted if the description comes from an X.
    frozen : str or None
        The name of the backbone, if it is one that is not trained.
    needs_every_scan : bool
        False if one of a patient's scans is enough.
    readings : dict
        Of a fitted model, each scan column's `Grid` and `Scaling`.
    read_scans : callable or None
        Of an unfitted one, a function that reads all the scans of an X, and so lists
        their faults at once.
    """

    outcome: str
    scans: list[str]
    mask: str | None
    table: list[str]
    fit_only: list[str]
    needs_scans: bool
    has_network: bool
    loader: ScanLoader | None
    frozen: str | None = None
    needs_every_scan: bool = False
    readings: Mapping[str, tuple[Grid, Scaling]] = field(default_factory=dict)
    read_scans: Callable[[pd.DataFrame], Any] | None = field(default=None, repr=False)


def describe(
    names: Iterable[str],
    scans: ScanInputs | None,
    outcome: str,
    fit_only: list[str],
    trains_on_the_table: bool,
    fitted: bool,
) -> Description:
    """Sort the columns of X by their part in a model."""
    images, mask = (scans.columns, scans.mask_column) if scans else ([], None)
    others = {*images, mask, *fit_only}
    return Description(
        outcome=outcome,
        scans=list(images),
        mask=mask,
        table=[name for name in names if name not in others],
        fit_only=fit_only,
        needs_scans=not (scans and scans.optional),
        has_network=bool(scans and not scans.frozen) or trains_on_the_table,
        loader=scans.loader if scans else None,
        frozen=scans.frozen.name if scans and scans.frozen else None,
        needs_every_scan=bool(scans and not (scans.optional or scans.partial)),
        readings=scans.readings if scans and fitted else {},
        read_scans=scans.fit if scans and not fitted else None,
    )

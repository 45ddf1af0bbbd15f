"""What a model says of itself to studies, commands and explainers."""

from dataclasses import dataclass

from skdtm.io import ScanLoader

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
        What reads the scans; unfitted if the description comes from an X.
    """

    outcome: str
    scans: list[str]
    mask: str | None
    table: list[str]
    fit_only: list[str]
    needs_scans: bool
    has_network: bool
    loader: ScanLoader | None

"""The average training scan, against which explainers hold a patient's."""

import numpy as np
from scipy.stats import rankdata

from skdtm.io import ScanStack

# The mean of fewer would come close to showing them; more would change little.
MIN_SCANS, MAX_SCANS = 20, 100


def mean_scan(stack: ScanStack) -> np.ndarray | None:
    """Average each channel of intensities; a mask's stays 0, which is no lesion."""
    scanned = np.flatnonzero(stack.present).tolist()
    rows = list({stack.key(row): row for row in scanned}.values())
    counts = stack.has[rows].sum(axis=0)
    wanted = (counts >= MIN_SCANS) & [how.is_intensity for how in stack.scalings]
    if not wanted.any():
        return None
    total = sum(stack[row] for row in rows)
    return (total * (wanted / counts.clip(1))[:, None, None, None]).astype(np.float16)


def tissue_likeness(scan: np.ndarray, mean: np.ndarray) -> float:
    """Tell how far a scan in MNI space orders the brain's tissues as the mean does.

    The middle of the grid has no skull in it, and a stroke spares one hemisphere.
    """
    middle = tuple(slice(n // 4, n - n // 4, 1 + n // 40) for n in scan.shape)
    pairs = np.stack([scan[middle], mean[middle]])
    halves = (half.reshape(2, -1) for half in np.array_split(pairs, 2, axis=1))
    ranks = (rankdata(x, axis=1) for x in halves if x.size and np.ptp(x, 1).all())
    found = [np.corrcoef(x)[0, 1] for x in ranks]
    return float(max(found, default=np.nan))

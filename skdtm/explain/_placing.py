"""Decide whether a label image lies in MNI space or in a patient's, and place it."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine

from skdtm.exceptions import DataError
from skdtm.explain._regions import LabelImage
from skdtm.io import ScanLoader, ScanStack, Source

_SAME_MIDDLE = 2  # mm


def in_mni(image: Source) -> bool:
    """Tell whether an image's header puts it in MNI space, as it would a scan."""
    cells = pd.Series([image.scan], dtype=object).to_frame()
    return ScanLoader(max_voxels=2**9).fit(cells).grid_.in_mni


def takes_as_mni(
    stack: ScanStack, row: int, labels: Any, patient: Hashable, given_as: str
) -> bool:
    """Tell whether labels follow the template rather than the patient's scans.

    They were `given_as` an "atlas" from nilearn, in a "column" of the patients' own,
    or as a lone "image". Who else was explained has no say.
    """
    aligned = stack.grid.align is not None
    if not aligned and stack.template_affine(row) is not None:
        return False  # the two worlds are one
    image = stack.place(row, labels, mni=aligned).source
    own, scan = image.header, stack.source(row)
    if given_as != "atlas" and _on_voxels(own, scan):
        return False
    if given_as == "atlas" or own.in_template or in_mni(image):
        if not aligned and (in_mni(image) or not stack.grid.in_template):
            raise DataError(
                "The label image is in MNI or another template's space, and the scans "
                f"of patient {patient} are not known to be. Fit with align='mni', or "
                "give labels that were drawn on the patient's scan."
            )
        return aligned
    if aligned and given_as == "image" and not _from_scanner(own, scan):
        raise DataError(
            "The label image's header puts it neither in MNI space nor on the scan of "
            f"patient {patient}. If it is in MNI space, say so with "
            "image.set_sform(image.affine, 'mni'). If it is the patient's own, give a "
            "list or column with one for each patient, or None."
        )
    return False


def label_image(stack: ScanStack, row: int, labels: Any, mni: bool) -> LabelImage:
    """Lay labels over a row's grid."""
    placed = stack.place(row, labels, mni=mni)
    return LabelImage(
        placed.read,
        placed.source.header.shape,
        placed.to_labels,
        stack.grid.shape,
        placed.source.state,
    )


def _on_voxels(labels: Any, scan: Any) -> bool:
    """Tell whether labels have a scan's voxels, or can only borrow its geometry."""
    same = sorted(labels.shape) == sorted(scan.shape) and _is_cut(labels, scan)
    return not labels.oriented or (same and _apart(labels, scan) < 0.01)


def _from_scanner(labels: Any, scan: Any) -> bool:
    """Tell whether labels are tilted, centred on the scan, or cut from its voxels."""
    upright = np.allclose(labels.affine[:3, :3], np.diag(labels.voxel_size), atol=1e-3)
    # Templates put voxels on round coordinates, where a cut would be no sign.
    cut = _is_cut(labels, scan) and not _is_whole(4 * scan.affine[:3, 3])
    return not upright or cut or _apart(labels, scan) < _SAME_MIDDLE


def _apart(*images: Any) -> float:
    """Give the millimetres between the middles of two fields of view."""
    a, b = (apply_affine(x.affine, np.subtract(x.shape, 1) / 2) for x in images)
    return float(np.abs(a - b).max())


def _is_cut(labels: Any, scan: Any) -> bool:
    return _is_whole(np.linalg.inv(scan.affine) @ labels.affine)


def _is_whole(values: np.ndarray) -> bool:
    return np.allclose(values, values.round(), rtol=0, atol=1e-3)

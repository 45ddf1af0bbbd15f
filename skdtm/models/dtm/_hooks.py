"""The hooks that the DTMs for classes and for measurements have in common."""

from typing import Any

from torch import nn

from skdtm._training import Rows, Schedule
from skdtm._validation import StrOptions
from skdtm.exceptions import DataError, listing
from skdtm.models._cohort import TrainingCohort
from skdtm.models._parameters import CONSTRAINTS
from skdtm.models._scan_network import build_augmenter, build_backbone
from skdtm.models._scans import find_column
from skdtm.models.exact._mixin import LinearTermsMixin
from skdtm.models.exact._terms import LinearTerms
from skdtm.nn import Augment, ConvBackbone, Network, TransformationNetwork


class DTMHooks(LinearTermsMixin):
    """The paper's network beside linear terms, with `_n_coefficients` in its h."""

    _parameter_constraints: dict[str, Any] = {
        **CONSTRAINTS,
        "image_term": [StrOptions({"intercept", "shift"})],
        "nonlinear": [str, list, tuple, None],
    }
    _network: type[Network] = TransformationNetwork
    _schedule = Schedule(clip=1.0, averaging=2.0)

    def _trains_on_the_table(self: Any) -> bool:
        return bool(self.nonlinear)

    def _linear_terms(self: Any, cohort: TrainingCohort) -> LinearTerms:
        names = [self.nonlinear] if isinstance(self.nonlinear, str) else self.nonlinear
        columns = [find_column(cohort.frame, name) for name in names or ()]
        if others := set(columns) - set(self.encoder_.inputs_):
            raise DataError(
                f"nonlinear takes columns of the table, but {listing(sorted(others))} "
                "holds scans or patient IDs. Leave it out of nonlinear."
            )
        return LinearTerms.of(cohort, self.distribution, columns)

    def _build_network(self: Any, **settings: Any) -> TransformationNetwork:
        backbone, n_features = build_backbone(self.scans_, self.backbone, ConvBackbone)
        return TransformationNetwork(
            self._n_coefficients(),
            len(self.encoder_.terms_),
            self.distribution,
            backbone,
            n_features,
            image_term=self.image_term,
            nonlinear=self.linear_.nonlinear,
            standardise=not self._reads_only_masks(),
            **settings,
        )

    def _reads_only_masks(self: Any) -> bool:
        """Tell whether the features start from zero, and so grow with the lesion.

        Standardising those would raise faint, noisy features to the strength of size.
        """
        own = not isinstance(self.backbone, nn.Module)
        return bool(self.scans_ and own and not any(self.scans_.intensities))

    def _start(
        self, network: Any, train: Rows, cohort: TrainingCohort, fresh: bool
    ) -> None:
        self.linear_.start(network, train, cohort, fresh)

    def _augmentation(self: Any) -> Any:
        # Scans that barely move are memorised before the lesion is found. But a mask
        # holds little besides size and place, and large moves would erase the place.
        reach = 0.5 if self._reads_only_masks() else 1
        augment = Augment(shift=0.1 * reach, rotation=10 * reach, probability=1)
        return build_augmenter(self.scans_, self.augment, augment, self._nested)

"""Focal loss with a Kullback-Leibler term."""

import math
from numbers import Real

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from skdtm._validation import Interval, StrOptions, validate_params
from skdtm.exceptions import DataError

__all__ = ["KLFocalLoss"]


class KLFocalLoss(nn.CrossEntropyLoss):
    """Focal loss plus a weighted divergence of the prediction from the label.

    For class probabilities ``p`` and a label ``y``, the loss is::

        weight[y] * (focal_weight * -(1 - p[y]) ** gamma * log p[y]
                     + kl_weight * KL(p || q))

    where ``q`` is the smoothed label. ``kl_weight=0`` gives focal loss, and with
    ``gamma=0`` cross-entropy; ``focal_weight=0`` leaves the divergence alone.

    The input is logits, as for :class:`torch.nn.CrossEntropyLoss`. Being a subclass
    of it, this loss makes skorch apply the softmax in ``predict_proba``.

    Parameters
    ----------
    gamma : float, default=2.0
        How strongly rows that are already well classified are discounted.
    kl_weight : float, default=0.5
        Weight of the divergence.
    weight : array-like of shape (n_classes,), default=None
        Weight of each class. The mean is then a weighted mean.
    focal_weight : float, default=1.0
        Weight of the focal term.
    label_smoothing : float, default=0.1
        Share of ``q`` that is spread evenly over the classes. It must be above
        zero, or the divergence is infinite. The focal term uses the plain label.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the losses of the rows are combined.

    Examples
    --------
    >>> import torch
    >>> from skdtm.nn import KLFocalLoss
    >>> loss = KLFocalLoss(gamma=0, kl_weight=0)
    >>> round(loss(torch.zeros(1, 2), torch.tensor([1])).item(), 3)
    0.693
    """

    @validate_params(
        {
            "gamma": [Interval(Real, 0, None, closed="left")],
            "kl_weight": [Interval(Real, 0, None, closed="left")],
            "weight": ["array-like", None],
            "focal_weight": [Interval(Real, 0, None, closed="left")],
            "label_smoothing": [Interval(Real, 0, 1, closed="neither")],
            "reduction": [StrOptions({"mean", "sum", "none"})],
        },
        prefer_skip_nested_validation=True,
    )
    def __init__(
        self,
        gamma: float = 2.0,
        kl_weight: float = 0.5,
        weight: ArrayLike | Tensor | None = None,
        *,
        focal_weight: float = 1.0,
        label_smoothing: float = 0.1,
        reduction: str = "mean",
    ) -> None:
        if focal_weight == kl_weight == 0:
            raise ValueError("focal_weight and kl_weight cannot both be zero.")
        weights = None
        if weight is not None:
            weights = torch.as_tensor(weight, dtype=torch.get_default_dtype())
            if weights.ndim != 1 or not (weights.isfinite() & (weights >= 0)).all():
                raise ValueError(
                    f"weight needs one number, zero or more, per class; got {weight}."
                )
        super().__init__(weights, reduction=reduction, label_smoothing=label_smoothing)
        self.gamma = gamma
        self.kl_weight = kl_weight
        self.focal_weight = focal_weight

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """Return the loss of logits (n, n_classes) for class numbers (n,)."""
        self._check(input, target)
        target = target.long()
        log_p = input.log_softmax(dim=1)
        log_hit = log_p.gather(1, target[:, None]).squeeze(1)
        miss = -log_hit.expm1()
        # For gamma < 1 the power has an infinite slope at zero.
        discount = miss.clamp_min(torch.finfo(miss.dtype).tiny) ** self.gamma
        loss = -self.focal_weight * discount * log_hit
        if self.kl_weight:
            off = self.label_smoothing / input.shape[1]
            on = 1 - self.label_smoothing + off
            cross_entropy = miss * math.log(on / off) - math.log(on)
            loss = loss + self.kl_weight * (
                (log_p.exp() * log_p).sum(dim=1) + cross_entropy
            )
        total: Tensor | int = len(target)
        if self.weight is not None:
            weights = self.weight[target]
            loss = loss * weights
            total = weights.sum().clamp_min(torch.finfo(weights.dtype).tiny)
        if self.reduction == "none":
            return loss
        return loss.sum() / total if self.reduction == "mean" else loss.sum()

    def _check(self, logits: Tensor, target: Tensor) -> None:
        if logits.ndim != 2 or logits.shape[1] < 2 or target.shape != logits.shape[:1]:
            raise DataError(
                "KLFocalLoss takes logits of shape (n, n_classes), with two columns "
                "for a binary outcome, and class numbers of shape (n,); got "
                f"{tuple(logits.shape)} and {tuple(target.shape)}."
            )
        if self.weight is not None and len(self.weight) != logits.shape[1]:
            raise DataError(
                f"weight has {len(self.weight)} entries for {logits.shape[1]} classes."
            )

import numpy as np

from skdtm.explain import (
    AttentionRelevance,
    localization,
)
from skdtm.io import scan_column


def test_relevance_peaks_in_the_lesion(model, new):
    maps = AttentionRelevance(model, target=1).explain(new.frame).maps
    peaks = np.abs(maps).reshape(len(maps), -1).argmax(axis=1)
    assert (
        new.truth.masks.reshape(len(maps), -1)[np.arange(len(maps)), peaks].mean() > 0.6
    )


def test_attention_alone_finds_a_bright_patch(train):
    rng = np.random.default_rng(0)
    scans, masks = rng.normal(size=(200, 16, 16, 1)), np.zeros((200, 16, 16, 1), bool)
    for mask, (x, y) in zip(
        masks[::2], 2 * rng.integers(8, size=(100, 2)), strict=True
    ):
        mask[x : x + 2, y : y + 2] = True
    scans += 6 * masks
    y = masks.any(axis=(1, 2, 3))
    model = train(scans, y, shortcuts=False, max_epochs=12, learning_rate=0.01)
    explanation = AttentionRelevance(model, target=True).explain(scans[:40:2])
    assert (explanation.details["attention_share"] == 1).all()
    assert localization(explanation, scan_column(masks[:40:2]))["hit"].mean() > 0.8

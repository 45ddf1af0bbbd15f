import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from sklearn.metrics import adjusted_rand_score
from torch import nn

from skdtm.exceptions import DataError, ModelFileError
from skdtm.explain import DeepSHAP, MapEmbedder, plot_similarity
from skdtm.explain.maps._resnet import load_resnet, resnet_features


class Unit(nn.Sequential):
    def __init__(self, n_in, n_out, size, stride=1):
        super().__init__()
        self.convolution = nn.Conv2d(n_in, n_out, size, stride, size // 2, bias=False)
        self.normalization = nn.BatchNorm2d(n_out)
        for tensor in self.normalization.state_dict().values():
            tensor.copy_(torch.rand(tensor.shape) + 0.3)


class Bottleneck(nn.Module):
    def __init__(self, n_in, n_out, stride):
        super().__init__()
        self.shortcut = Unit(n_in, n_out, 1, stride) if n_in != n_out else nn.Identity()
        self.layer = nn.ModuleList(
            [Unit(n_in, 4, 1), Unit(4, 4, 3, stride), Unit(4, n_out, 1)]
        )

    def forward(self, x):
        a, b, c = self.layer
        return (self.shortcut(x) + c(b(a(x).relu()).relu())).relu()


@pytest.fixture
def small_resnet(tmp_path):
    """A narrow ResNet of ordinary modules, saved under the names of the real one."""
    torch.manual_seed(0)
    stem = Unit(3, 4, 7, 2)
    stages = [
        nn.Sequential(
            Bottleneck(4 + s, 5 + s, 2 if s else 1), Bottleneck(5 + s, 5 + s, 1)
        )
        for s in range(4)
    ]
    weights = stem.state_dict(prefix="resnet.embedder.embedder.")
    for s, stage in enumerate(stages):
        weights |= stage.state_dict(prefix=f"resnet.encoder.stages.{s}.layers.")
    save_file(weights, tmp_path / "model.safetensors")
    return nn.Sequential(stem, nn.ReLU(), nn.MaxPool2d(3, 2, 1), *stages).eval()


def test_the_forward_pass_equals_ordinary_modules(small_resnet, tmp_path):
    pictures = torch.rand(2, 3, 50, 61)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[
        ..., None, None
    ]
    expected = small_resnet((pictures - mean) / std).mean((2, 3))
    torch.testing.assert_close(
        resnet_features(load_resnet(tmp_path), pictures), expected
    )


@pytest.mark.parametrize("use_resnet", [False, True])
def test_vectors_show_pattern_and_sign_but_not_strength(
    small_resnet, tmp_path, use_resnet
):
    pattern = np.random.default_rng(0).normal(size=(10, 12, 3)) + 0.5
    maps = np.stack([pattern, 1e-20 * pattern, -pattern, 0 * pattern])
    vectors = MapEmbedder(tmp_path if use_resnet else None).fit_transform(maps)
    assert vectors.shape == (4, 8 if use_resnet else 8 * 8 * 3)
    assert np.isfinite(vectors).all()
    np.testing.assert_allclose(vectors[0], vectors[1], rtol=1e-4, atol=1e-6)
    assert not np.allclose(vectors[0], vectors[2], rtol=1e-4)


def test_wrong_input_is_named(stroke, tmp_path, monkeypatch):
    table = DeepSHAP(stroke.model).transform(stroke.X[:2])
    with pytest.raises(DataError, match="voxel columns"):
        MapEmbedder().fit(table.drop(columns="voxel_1_1_1"))
    with pytest.raises(DataError, match=r"\(patients, x, y, z\)"):
        MapEmbedder().fit(table.to_numpy())
    with pytest.raises(ModelFileError, match=r"model\.safetensors"):
        MapEmbedder(tmp_path).fit(table)
    monkeypatch.setitem(sys.modules, "safetensors.torch", None)
    with pytest.raises(ImportError, match=r"skdtm\[resnet\]"):
        MapEmbedder(tmp_path).fit(table)


def test_the_similarity_plot_finds_the_side_of_the_lesion(stroke):
    chosen = stroke.truth.lesion_size > 3
    X, y = stroke.X[chosen], stroke.y
    result = DeepSHAP(stroke.model, target=1).explain(X)
    embedder = MapEmbedder(shape=(2, 1, 1))
    display = plot_similarity(
        result, y, stroke.model.predict(X), embedder=embedder, n_clusters=2
    )
    left = stroke.truth.masks[chosen, :6].sum(axis=(1, 2, 3)) > 5
    assert adjusted_rand_score(left, display.clusters) > 0.8
    assert sum(len(dots.get_offsets()) for dots in display.ax_.collections) == len(X)
    assert len(display.means_.axes_) == 2

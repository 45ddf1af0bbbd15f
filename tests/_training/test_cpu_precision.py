"""When training on the CPU uses bfloat16."""

import numpy as np
import pytest
import torch

import skdtm
from skdtm.datasets import make_stroke_cohort
from skdtm.nn import ConvBackbone
from skdtm.nn.backbones import _conv as _backbone


@pytest.fixture
def asked(monkeypatch):
    """Claim bfloat16, and note the precisions that the blocks are asked for."""
    dtypes, fused_block = set(), _backbone.fused_block

    def note(volume, weight, bias, dtype):
        dtypes.add(dtype)
        return fused_block(volume, weight, bias, torch.float32)

    monkeypatch.setattr(_backbone, "fused_block", note)
    monkeypatch.setattr(_backbone, "_has_bfloat16", lambda device: True)
    return dtypes


@pytest.mark.parametrize(
    "name", ["DTMClassifier", "SurvivalCNNRegressor", "MultimodalFusionClassifier"]
)
@pytest.mark.parametrize(
    ("settings", "reduced"),
    [
        ({"image": "dwi"}, True),
        ({"image": "lesion"}, False),
        ({"image": ["dwi", "lesion"], "augment": False}, False),
        ({"image": "lesion", "normalize": "none"}, False),
        ({"image": "lesion", "backbone": ConvBackbone(1, (2,))}, False),
    ],
)
def test_masks_train_in_float32(name, settings, reduced, asked, tmp_path):
    frame = make_stroke_cohort(20, shape=(8, 8, 6), random_state=0).frame
    X, y = frame[["age", *np.ravel(settings["image"]).tolist()]], np.arange(20) % 2 + 1
    model = getattr(skdtm, name)(**{"backbone": (2,), "max_epochs": 1, **settings})
    skdtm.save(model.set_params(device="cpu").fit(X, y), tmp_path / "model.skdtm")
    assert (torch.bfloat16 in asked) == reduced
    asked.clear()
    own = {"backbone": model.backbone} if "backbone" in settings else {}
    skdtm.load(tmp_path / "model.skdtm", **own).fine_tune(X, y)
    assert (torch.bfloat16 in asked) == reduced


@pytest.mark.parametrize(
    ("aten", "limits", "expected"),
    [
        ("AVX512", {}, True),
        ("AVX512", {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_BF16"}, True),
        ("AVX512", {"ONEDNN_MAX_CPU_ISA": "AVX2"}, False),
        ("AVX512", {"DNNL_MAX_CPU_ISA": "avx512_core_vnni"}, False),
        ("AVX2", {}, False),  # as under ATEN_CPU_CAPABILITY=avx2
    ],
)
def test_limits_on_the_instructions_are_honoured(aten, limits, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: aten)
    for name in ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"):
        monkeypatch.setenv(name, limits.get(name, ""))
    assert _backbone._has_bfloat16(torch.device("cpu")) == expected

import gc
from pathlib import Path

import pytest
import torch

from scar_models import checkpoints, training


@pytest.mark.parametrize(
    ("cuda", "native", "expected"),
    [(False, False, "no"), (True, False, "fp16"), (True, True, "bf16")],
)
def test_auto_precision_never_emulates_bf16(cuda, native, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(
        torch.cuda,
        "is_bf16_supported",
        lambda including_emulation=True: native or including_emulation,
    )
    assert training.best_precision() == expected


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="Only Linux lists its mappings.")
def test_a_loaded_checkpoint_is_not_mapped(tmp_path):
    path = tmp_path / "state.safetensors"
    checkpoints.save(path, "test", {}, {"step": torch.tensor(3.0), "weights": torch.ones(9, 9)})
    gc.disable()
    try:
        _, tensors = checkpoints.load(path, "test")
        assert str(path) not in Path("/proc/self/maps").read_text()
    finally:
        gc.enable()
    assert tensors["step"] == 3

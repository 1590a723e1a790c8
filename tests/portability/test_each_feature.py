"""Each feature once, on the device that GUARDBIT_DEVICE names. tools/gpu_run.sh names a GPU."""

import os

import guardbit
import pytest
import torch
import torch.nn.functional as F

DEVICE = os.environ.get("GUARDBIT_DEVICE", "cpu")


def normal(*shape, dtype=torch.float16):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(shape[0]))
    return values.to(dtype).to(DEVICE)


def gated_norm(x, gate):
    wide = x.float() * F.silu(gate.float())
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


def test_traced_a_reference_passes_its_own_code_and_not_a_planted_fault():
    run = {"reference": gated_norm, "inputs": (normal(8, 64), normal(8, 64)), "shrink_seconds": 5}
    guardbit.verify(gated_norm, **run).raise_if_failed()
    assert not guardbit.verify(lambda x, gate: gated_norm(x, gate) * 1.01, **run)


def test_traced_indices_stay_in_range_as_sizes_vary():
    inputs = torch.tensor([0, 49, 7], device=DEVICE), normal(50, 16)
    guardbit.verify(F.embedding, reference=F.embedding, inputs=inputs).raise_if_failed()


def test_search_finds_a_fault_that_needs_one_size():
    def kernel(x, w):
        return F.linear(x, w) * (1.1 if len(x) == 37 else 1)

    small = {name: {"max": 64} for name in "MNK"}
    run = {"op": "linear", "device": DEVICE, "dtype": "f32", "supports": small, "search_cases": 300}
    guardbit.verify(lambda x, w: F.linear(x, w), **run).raise_if_failed()
    assert not guardbit.verify(kernel, shrink_seconds=2, **run)


def test_diagnose_tells_a_sound_model_from_an_overflow():
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0, batch_first=True)
    model = torch.nn.Sequential(layer, torch.nn.Conv1d(16, 8, 3)).to(DEVICE, torch.float16)
    guardbit.diagnose(model, inputs=normal(2, 16, 64)).raise_if_failed()
    with torch.no_grad():
        layer.linear1.weight *= 1000
        layer.linear2.weight *= 1000
    assert guardbit.diagnose(model, inputs=normal(2, 16, 64)).verdict == "precision"


@pytest.mark.parametrize("is_fast", [False, True])
def test_fp8_products_pass(is_fast):
    if DEVICE != "cpu" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no fp8")
    x, w = (normal(rows, 2048, dtype=torch.float32).abs() for rows in (32, 64))
    x, w, one = x.to(torch.float8_e4m3fn), w.to(torch.float8_e4m3fn), x.new_ones(())

    def reference(x, w):
        return x.float() @ w.float().T

    if DEVICE == "cpu":
        out = reference(x, w)
    else:
        out = torch._scaled_mm(x, w.T, one, one, out_dtype=torch.float32, use_fast_accum=is_fast)
    run = {"reference": reference, "inputs": (x, w), "shrink_seconds": 0}
    run["contract"] = {"promote_every": 2048} if is_fast else {}
    guardbit.judge(out, **run).raise_if_failed()
    assert not guardbit.judge(out * 1.1, **run)

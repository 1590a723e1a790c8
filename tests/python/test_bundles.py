"""From a failure in Python to a small bundle, and back."""

import guardbit
import pytest
import torch
from safetensors.torch import load_file


def skips_the_tail(x, w):
    whole = x.shape[1] // 32 * 32 or None
    return (x[:, :whole].float() @ w[:, :whole].float().T).to(x.dtype)


@pytest.fixture
def operands():
    torch.manual_seed(0)
    return torch.randn(100, 300).half(), torch.randn(70, 300).half()


def test_the_moe_overflow_shrinks_from_512_given_tokens_to_32(tmp_path):
    torch.manual_seed(0)
    x = torch.randn(512, 96).half()
    gate, up = (torch.randn(2, 8, 128, 96) / 10).half()
    down = (torch.randn(8, 96, 128) / 100).half()
    x[400, 7], gate[:, 3, 7], up[:, 3, 7] = 100, 5, 5
    inputs = (x, gate, up, down, torch.randint(8, (512, 2)), torch.full((512, 2), 0.5))

    faulty = torch.ops.faults.moe_f16_overflow
    report = guardbit.verify(faulty, op="moe_ffn", inputs=inputs, out=tmp_path)
    assert "fails from 32 tokens; 31 pass" in str(report)
    assert '"hidden"' in report.cause
    assert report.bundle.stat().st_size < 256 << 10
    assert len(load_file(report.bundle)["x"]) == 32
    assert "Reproduces" in str(guardbit.repro(report.bundle))
    guardbit.repro(report.bundle, torch.ops.guardbit.moe_ffn).raise_if_failed()


def test_a_functions_bundle_is_judged_without_it_and_run_with_it(operands, tmp_path):
    report = guardbit.verify(skips_the_tail, op="linear", inputs=operands, out=tmp_path)
    assert "fails from K=33; K=32 passes" in str(report)
    stored = guardbit.repro(report.bundle)
    assert not stored.passed and "No kernel was run" in str(stored)
    assert "with the same bits" in str(guardbit.repro(report.bundle, skips_the_tail))
    guardbit.repro(report.bundle, torch.nn.functional.linear).raise_if_failed()


def test_shrinking_stays_within_the_kernels_limits(operands, tmp_path):
    def picky(x, w):
        widths.add(x.shape[1])
        return skips_the_tail(x, w)

    widths = set()
    limits = {"K": {"multiple_of": 20}}
    report = guardbit.verify(picky, op="linear", inputs=operands, supports=limits, out=tmp_path)
    assert "fails from K=40; K=20 passes" in str(report)
    assert all(width % 20 == 0 for width in widths)


def test_shrinking_keeps_to_the_check_that_failed(operands, tmp_path):
    def two_faults(x, w):
        if len(x) < 10:
            raise RuntimeError("too few rows")
        return skips_the_tail(x, w)

    report = guardbit.verify(two_faults, op="linear", inputs=operands, out=tmp_path)
    assert len(load_file(report.bundle)["x"]) == 10
    assert "crash" not in {f.check for f in guardbit.repro(report.bundle, two_faults).findings}


def test_a_bundle_keeps_the_strides_that_the_fault_needs(operands, tmp_path):
    def ignores_strides(x, w):
        return (x.as_strided(x.shape, (x.shape[1], 1)).float() @ w.float().T).half()

    inputs = (operands[0][::2], operands[1])
    report = guardbit.verify(ignores_strides, op="linear", inputs=inputs, out=tmp_path)
    assert len(load_file(report.bundle)["x"]) <= 3
    assert "Reproduces" in str(guardbit.repro(report.bundle, ignores_strides))


def test_judge_leaves_a_bundle_too(operands, tmp_path):
    report = guardbit.judge(skips_the_tail(*operands), op="linear", inputs=operands, out=tmp_path)
    assert torch.equal(load_file(report.bundle)["out"], skips_the_tail(*operands))
    assert not guardbit.repro(report.bundle).passed

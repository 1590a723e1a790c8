"""The Python package on a GPU, with Triton kernels."""

import guardbit
import pytest
import torch
import torch.nn.functional as F

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

if torch.cuda.is_available():
    import triton
    import triton.language as tl

    @triton.jit(do_not_specialize=["m", "n", "k"])
    def matmul_kernel(x, w, out, m, n, k, precision: tl.constexpr, tile: tl.constexpr):
        rows = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
        columns = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
        total = tl.zeros((tile, tile), tl.float32)
        for start in range(0, k, tile):
            ks = start + tl.arange(0, tile)
            a = tl.load(x + rows * k + ks[None, :], (rows < m) & (ks[None, :] < k), 0)
            b = tl.load(w + columns * k + ks[:, None], (columns < n) & (ks[:, None] < k), 0)
            total = tl.dot(a, b, total, input_precision=precision)
        tl.store(out + rows * n + columns, total, (rows < m) & (columns < n))


def triton_linear(x, w, precision="ieee"):
    out = x.new_empty(len(x), len(w))
    grid = (triton.cdiv(len(x), 32), triton.cdiv(len(w), 32))
    matmul_kernel[grid](x, w, out, len(x), len(w), x.shape[1], precision, 32)
    return out


def on_cuda(kernel, **arguments):
    return guardbit.verify(kernel, op="linear", device="cuda", shrink_seconds=2, **arguments)


def test_a_triton_kernel_passes_and_leaves_the_stream_as_it_was():
    stream = torch.cuda.current_stream()
    on_cuda(triton_linear, supports={"contiguous": True}).raise_if_failed()
    assert torch.cuda.current_stream() == stream


def test_tritons_default_for_float32_is_named_as_tf32():
    limits = {"supports": {"layouts": "contiguous"}, "options": {"precision": "tf32"}}
    report = on_cuda(triton_linear, dtype=torch.float32, **limits)
    assert report.looser_contract == {"tf32": True}, report
    on_cuda(triton_linear, dtype=torch.float32, contract={"tf32": True}, **limits).raise_if_failed()


def test_the_programs_own_tf32_switch_is_left_on_and_named(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    report = on_cuda(F.linear, dtype=torch.float32)
    assert not report.passed
    assert "cublas_tf32" in str(report)
    assert torch.backends.cuda.matmul.allow_tf32


def test_a_read_on_the_host_is_a_sync():
    def syncing(x, w):
        return F.linear(x, w) if x.sum().item() != 12345 else None

    x = torch.randn(8, 64, device="cuda")
    assert {f.check for f in on_cuda(syncing, inputs=(x, x)).findings} == {"placement"}
    on_cuda(syncing, inputs=(x, x), expect={"syncs": 1}).raise_if_failed()


def test_judge_allows_for_the_tensor_cores_of_the_inputs_device():
    x = torch.rand(64, 8192, device="cuda").half()
    guardbit.judge(triton_linear(x, x), op="linear", inputs=(x, x)).raise_if_failed()


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_a_compiled_kernel_may_tune_itself_and_use_cuda_graphs(mode):
    x = torch.randn(32, 64, device="cuda").half()
    compiled = torch.compile(lambda x, w: F.linear(x, w), mode=mode)
    on_cuda(compiled, inputs=(x, x), supports={"M": 32, "N": 32, "K": 64}).raise_if_failed()


def test_an_autotuned_triton_kernel_passes():
    configs = [triton.Config({"tile": 32}, num_warps=warps) for warps in (2, 4)]
    tuned = triton.autotune(configs, key=["k"])(matmul_kernel)

    def kernel(x, w):
        out = x.new_empty(len(x), len(w))
        grid = (triton.cdiv(len(x), 32), triton.cdiv(len(w), 32))
        tuned[grid](x, w, out, len(x), len(w), x.shape[1], "ieee")
        return out

    on_cuda(kernel, dtype="f16", supports={"contiguous": True}).raise_if_failed()


def test_cublas_passes():
    on_cuda(F.linear, dtype="f32").raise_if_failed()


def test_a_bundle_from_the_gpu_replays_on_the_cpu():
    report = guardbit.verify(
        torch.ops.faults.moe_f16_overflow, op="moe_ffn", dtype="f16", device="cuda"
    )
    assert "fails from 32 tokens" in str(report)
    assert not guardbit.repro(report.bundle, device="cpu").passed
    guardbit.repro(report.bundle, torch.ops.guardbit.moe_ffn).raise_if_failed()

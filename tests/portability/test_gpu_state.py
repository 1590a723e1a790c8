"""How guardbit meets CUDA's errors and state, against fakes. None of it has met a real GPU."""

import sys
from types import SimpleNamespace
from unittest import mock

import guardbit
import pytest
import torch
import torch.nn.functional as F
from guardbit import _libraries, _subject
from guardbit._subject import arena, devices
from guardbit._tracing.indices import IndicesTriedOnHost
from torch.utils._python_dispatch import TorchDispatchMode

needs_sim = pytest.mark.skipif(bool(_libraries.PROBLEM), reason="needs the LibTorch part")
X = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))


def test_a_sticky_error_keeps_the_verdict(without_libtorch, monkeypatch):
    def lost(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def kernel(x):
        monkeypatch.setattr(arena.Slab, "__init__", lost)
        lost()

    report = guardbit.verify(kernel, op="softmax")
    assert report.verdict == "wrong"
    assert "illegal memory access" in report.findings[0].message
    assert "since nothing could run after a crash" in " ".join(str(report).split())


@needs_sim
def test_a_bad_index_never_reaches_the_accelerator():
    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op is torch.ops.aten.index_select.default:
                reached.append(args[0].device.type)
            return op(*args, **(kwargs or {}))

    def kernel(x):
        nonlocal there
        there = x.device
        return x.softmax(-1)

    there, reached = None, []
    guardbit.verify(kernel, op="softmax", inputs=X, device="sim")
    x, good, bad = (each.to(there) for each in (X, torch.tensor([3]), torch.tensor([4])))
    with Spy(), IndicesTriedOnHost():
        x.index_select(0, good)
        with pytest.raises((IndexError, RuntimeError), match="out of"):
            x.index_select(0, bad)
    assert reached == ["cpu", there.type, "cpu"]


def test_cuda_means_the_current_gpu(without_libtorch, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 31)
    with pytest.raises(guardbit.UsageError, match="cuda:31 is not available"):
        guardbit.verify(F.linear, op="linear", device="cuda")


@needs_sim
def test_a_call_of_synchronize_is_counted(monkeypatch):
    monkeypatch.setattr(torch._C, "_cuda_synchronize", lambda: None, raising=False)

    def kernel(x):
        torch._C._cuda_synchronize()
        return x.softmax(-1)

    run = {"op": "softmax", "inputs": X, "device": "sim", "shrink_seconds": 0}
    assert {f.check for f in guardbit.verify(kernel, **run).findings} == {"placement"}
    assert guardbit.verify(kernel, expect={"syncs": 1}, **run)


@pytest.mark.parametrize("subject", ["libtorch", "python"])
def test_the_tf32_switch_is_put_back_as_it_was(subject, request):
    if subject == "python":
        request.getfixturevalue("without_libtorch")
    matmul, seen = torch.backends.cuda.matmul, set()
    before = getattr(matmul, "fp32_precision", None), devices.takes_tf32(matmul)

    def kernel(x, w):
        seen.add(devices.takes_tf32(matmul))
        return F.linear(x, w)

    assert guardbit.verify(kernel, op="linear", inputs=(X, X), contract={"tf32": True})
    assert seen == {True}
    assert (getattr(matmul, "fp32_precision", None), devices.takes_tf32(matmul)) == before


def test_only_the_outputs_of_a_cuda_graph_may_be_reused(monkeypatch):
    from guardbit import _callables

    class OnGpu(torch.Tensor):
        device = torch.device("cuda:0")

    pooled, own = (torch.ones(3).as_subclass(OnGpu) for _ in range(2))
    node = SimpleNamespace(path_live_weakrefs=lambda: [pooled])
    trees = SimpleNamespace(get_manager=lambda *_, **__: SimpleNamespace(current_node=node))
    monkeypatch.setitem(sys.modules, "torch._inductor.cudagraph_trees", trees)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch._C, "_is_key_in_tls", lambda _: True)
    first, second = _callables._kept([pooled, own])
    assert first.data_ptr() != pooled.data_ptr()
    assert second is own


def test_a_failed_capture_is_ended_and_its_own_error_stands(monkeypatch):
    cuda = mock.MagicMock()
    cuda.stream.return_value.__exit__.return_value = False
    cuda.CUDAGraph.return_value.capture_end.side_effect = RuntimeError("the capture is invalid")
    monkeypatch.setattr(torch, "cuda", cuda)
    with pytest.raises(ZeroDivisionError):
        devices.captured(lambda: 1 / 0)
    cuda.CUDAGraph.return_value.capture_end.assert_called_once()
    cuda.stream.return_value.__exit__.assert_called_once()


def test_a_rocm_gpu_gets_no_model_of_nvidias(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    for name, value in {"is_available": True, "device_count": 1, "get_device_name": "MI"}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    assert '"gpu": "MI"' in _subject.fingerprint("cuda")
    assert "capability" not in _subject.fingerprint("cuda")

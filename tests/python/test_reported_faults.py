"""Faults from public bug reports, each with its trigger among the inputs, and its sound kernel."""

import functools

import guardbit
import pytest
import torch
import torch.nn.functional as F
from test_reference import BF16, randn
from test_writes import adamw, fused

F32 = torch.float32


def convolution(x, w, faulty=False):
    columns = F.unfold(x, 3, padding=1)
    if faulty:  # The images' columns are read as if the batch came last.
        columns = columns.transpose(0, 1).reshape(columns.shape)
    return (w.flatten(1) @ columns).unflatten(-1, x.shape[2:])


def group_norm(x, faulty=False):
    groups = x.unflatten(1, (2, 3))
    seen = torch.cat([groups, groups.roll(-1, 1)[:, :, :1]], 2) if faulty else groups
    var, mean = torch.var_mean(seen.double(), (2, 3), correction=0, keepdim=True)
    return ((groups - mean) * (var + 1e-5).rsqrt()).flatten(1, 2).float()


def state_step(h, dt, faulty=False):
    naive = dt.exp().log1p()
    return h * (naive if faulty else naive.where(dt < 20, dt))


def angles(positions, frequencies, faulty=False):
    with torch.autocast("cpu", BF16, enabled=faulty):
        return (positions[:, None] @ frequencies[None]).float()


KERNELS = {
    "ggml 737": (
        convolution,
        lambda x, w: F.conv2d(x, w, padding=1),
        (randn(2, 3, 6, 7, dtype=F32), randn(4, 3, 3, 3, dtype=F32)),
    ),
    "FlagGems 4985": (group_norm, lambda x: F.group_norm(x, 2), randn(4, 6, 9, dtype=F32)),
    "TensorRT-LLM 14652": (
        state_step,
        lambda h, dt: h * F.softplus(dt),
        tuple(randn(2, 8, 16, dtype=F32)),
    ),
    "diffusers 13920": (angles, torch.outer, (torch.arange(300.0), randn(8, dtype=F32))),
}


@pytest.mark.parametrize("name", KERNELS)
def test_the_sound_kernel_passes_and_the_faulty_one_fails(name, tmp_path):
    kernel, reference, inputs = KERNELS[name]
    settings = {"reference": reference, "inputs": inputs, "out": tmp_path, "shrink_seconds": 0.01}
    guardbit.verify(kernel, **settings).raise_if_failed()
    assert guardbit.verify(functools.partial(kernel, faulty=True), **settings).verdict == "wrong"


def test_a_plan_that_keeps_the_first_calls_scale_fails_at_the_second(tmp_path):
    def reference(q, k, v, scale):
        return F.scaled_dot_product_attention(q, k, v, scale=scale)

    plans = {}

    def planned(q, k, v, scale):
        return reference(q, k, v, plans.setdefault(q.shape, scale))

    verify = functools.partial(guardbit.verify, reference=reference, out=tmp_path)
    verify = functools.partial(verify, shrink_seconds=0.01)
    qkv = list(randn(3, 1, 2, 8, 16, dtype=F32))
    verify(planned, inputs=[*qkv, 0.25]).raise_if_failed()
    verify(reference, inputs=[*qkv, 0.5]).raise_if_failed()
    assert verify(planned, inputs=[*qkv, 0.5]).verdict == "wrong"


@pytest.mark.skipif(not torch.__version__.startswith("2.11"), reason="a fault of that version")
def test_fused_adamw_fails_where_only_the_gradient_is_transposed(tmp_path):
    p, g, m, v = randn(4, 24, 40, dtype=F32)
    inputs = (p, g, m, v * v, torch.tensor(3.0))
    report = guardbit.verify(fused, reference=adamw, inputs=inputs, out=tmp_path, shrink_seconds=1)
    failed = {finding.case.rpartition("/")[2] for finding in report.findings}
    assert "first-dense" in failed and "given" not in failed

"""What follows from independent rows: tiles, samples, and bits that do not depend on the batch."""

import functools

import guardbit
import pytest
import torch
import torch.nn.functional as F
from test_reference import randn


def norm(x, weight):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def test_bits_must_not_depend_on_the_batch(tmp_path):
    def by_size(x, weight):
        return norm(x.flip(1), weight.flip(0)).flip(1) if len(x) > 16 else norm(x, weight)

    x = randn(25, 200, dtype=torch.float32)
    verify = functools.partial(guardbit.verify, reference=norm, inputs=(x[1:], x[0]), out=tmp_path)
    assert verify(by_size)
    verify(norm, invariant="batch").raise_if_failed()
    report = verify(by_size, invariant="batch")
    assert {finding.check for finding in report.findings} == {"bits"}
    assert not guardbit.repro(report.bundle, by_size) and guardbit.repro(report.bundle, norm)


@pytest.mark.parametrize(
    "reference",
    [
        lambda x: x - x.mean(0),
        lambda x: x @ x.T,
        lambda x: x.roll(1, 0),
        lambda x: x * torch.arange(len(x))[:, None],
        lambda x: x.T.contiguous(),
    ],
)
def test_rows_that_affect_each_other_are_not_taken_for_independent(reference):
    with pytest.raises(guardbit.UsageError, match="not independent"):
        guardbit.verify(reference, reference=reference, inputs=randn(8, 8), invariant="batch")


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def convolution(x, w):
    return F.conv2d(x, w, padding=1).relu()


def similarity(a, b):
    return (a[:, None] - b).abs().sum(-1).T.contiguous()


LARGE = {
    "queries": (attention, [(1, 1, 2101, 8), (1, 1, 2101, 8), (1, 1, 2101, 4)]),
    "heads": (attention, [(2, 37, 250, 8), (2, 37, 250, 8), (2, 37, 250, 4)]),
    "windows": (convolution, [(3, 8, 150, 140), (2, 8, 3, 3)]),
    "columns": (similarity, [(301, 128), (130, 128)]),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_large_call_is_judged_in_tiles_to_its_last_element(name, tmp_path):
    reference, shapes = LARGE[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape) for shape in shapes]
    judge = functools.partial(guardbit.judge, reference=reference, inputs=inputs, out=tmp_path)
    right = reference(*inputs)
    report = judge(right)
    report.raise_if_failed()
    assert report.judged == right.numel()
    right.view(-1)[-1] += 0.01
    assert f"1 of {right.numel()} outputs" in judge(right, shrink_seconds=0.01).findings[0].message

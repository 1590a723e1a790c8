"""Causes that are found by editing the reference's graph."""

import guardbit
import pytest
import torch
import torch.nn.functional as F
from test_reference import randn

IDS = torch.tensor([3, 1, 11, 3, 7, 20, 9, 14] * 3)


def block(x, y, act=F.gelu, eps=0.01, count=40, limit=1.5, sign=1, shift=0):
    normed = x * (x.square().sum(-1, keepdim=True) / count + eps).rsqrt()
    return act(normed).clamp(max=limit) + sign * y[IDS + shift].cos()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"act": lambda x: F.gelu(x, approximate="tanh")}, "gelu_tanh is used in place of gelu"),
        ({"act": lambda x: x}, "gelu is not applied"),
        ({"eps": 0}, "the term 0.01 is left out"),
        ({"count": 39}, "39 is used in place of 40"),
        ({"limit": 99}, "the limit 1.5 is left out"),
        ({"sign": -1}, '"cos" has the wrong sign'),
        ({"shift": -1}, '"y" is read one place too early'),
        ({"eps": 0.3, "sign": 0.7}, None),
    ],
)
def test_the_edit_that_gives_the_kernels_output_is_named(mistake, words, tmp_path):
    inputs = list(randn(2, 24, 40, dtype=torch.float32))
    report = guardbit.judge(block(*inputs, **mistake), reference=block, inputs=inputs, out=tmp_path)
    assert not report
    assert words in report.cause if words else report.cause is None

"""A kernel may spell float32 arithmetic in another way than its reference, if as precisely."""

import functools
import math

import guardbit
import pytest
import torch
import torch.nn.functional as F
from test_reference import randn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

A, B, W = randn(3, 24, 40, dtype=torch.float32)


def by_logarithm(a, b):
    top = a.maximum(b)
    return top + ((a - top).exp() + (b - top).exp()).log()


def loop(x, decay):
    states = [torch.zeros_like(x[0])]
    for t in range(len(x)):
        states.append(states[-1] * decay[t].sigmoid() + x[t])
    return torch.stack(states[1:])


def in_chunks(x, decay):
    state, parts = torch.zeros_like(x[0]), []
    for xs, gates in zip(x.split(4), decay.sigmoid().split(4), strict=True):
        sums, products = xs.clone(), gates.cumprod(0)
        for t in range(1, len(xs)):
            sums[t] += sums[t - 1] * gates[t]
        parts.append(sums + products * state)
        state = parts[-1][-1]
    return torch.cat(parts)


FORMS = {
    "two products for lerp": (lambda a, b: a.lerp(b, 0.1), lambda a, b: 0.9 * a + 0.1 * b),
    "lerp for two products": (lambda a, b: 0.9 * a + 0.1 * b, lambda a, b: a.lerp(b, 0.1)),
    "a logarithm for logaddexp": (torch.logaddexp, by_logarithm),
    "chunks for a loop": (loop, in_chunks),
}


@pytest.mark.parametrize("name", FORMS)
def test_another_form_passes_and_one_with_fewer_bits_does_not(name, tmp_path):
    reference, kernel = FORMS[name]
    settings = {"reference": reference, "inputs": (A, B), "out": tmp_path, "shrink_seconds": 0}
    guardbit.verify(kernel, **settings).raise_if_failed()
    to_16_bits = (kernel(A, B).view(torch.int32) + 128 & -256).view(torch.float32)
    assert not guardbit.judge(to_16_bits, **settings)


def test_a_small_log1p_keeps_its_relative_precision(tmp_path):
    x = torch.linspace(15, 30, 100)
    assert not guardbit.judge(x * 0, reference=F.logsigmoid, inputs=x, out=tmp_path)


def merge(va, sa, vb, sb):
    total = torch.logaddexp(sa, sb)
    shares = [(s - total).exp().nan_to_num(0)[:, None] for s in (sa, sb)]
    return va * shares[0] + vb * shares[1], total


def fused_merge(va, sa, vb, sb, guarded=True):
    top = sa.maximum(sb)
    top = top.masked_fill(top == -math.inf, 0) if guarded else top
    a, b = (sa - top).exp()[:, None], (sb - top).exp()[:, None]
    return (va * a + vb * b) / (a + b).clamp(min=1e-30), top + (a + b)[:, 0].log()


def test_two_empty_attention_states_merge_to_an_empty_one(tmp_path):
    sa, sb = W[:, :2].T.clone()
    sa[:2] = sb[1:3] = -math.inf
    settings = {"inputs": (A, sa, B, sb), "out": tmp_path, "supports": {"finite": True}}
    verify = functools.partial(guardbit.verify, reference=merge, shrink_seconds=0, **settings)
    verify(fused_merge).raise_if_failed()
    assert verify(functools.partial(fused_merge, guarded=False)).findings[0].check == "range"


def test_flex_attention_is_a_reference(tmp_path):
    mask = create_block_mask(lambda b, h, q, k: (q >= k) & (q - k < 9), 1, 1, 24, 24, "cpu")

    def reference(q, k, v):
        return flex_attention(q, k, v, lambda s, b, h, q, k: s + (k - q) / (h + 2), mask)

    def kernel(q, k, v, window=9):
        apart = torch.arange(24) - torch.arange(24)[:, None]
        bias = (apart / torch.tensor([2, 3])[:, None, None])[None]
        bias = bias.masked_fill((apart > 0) | (apart <= -window), -math.inf)
        return F.scaled_dot_product_attention(q, k, v, bias)

    inputs = list(randn(3, 1, 2, 24, 16, dtype=torch.float32))
    judge = functools.partial(guardbit.judge, reference=reference, inputs=inputs, out=tmp_path)
    judge(kernel(*inputs)).raise_if_failed()
    assert not judge(kernel(*inputs, window=10))


@pytest.mark.skipif(not hasattr(torch, "_grouped_mm"), reason="this torch has none")
def test_a_grouped_product_is_a_reference(tmp_path):
    def reference(x, w, ends):
        return torch._grouped_mm(x, w.mT, ends)

    x, w, ends = randn(24, 32), randn(3, 16, 32), torch.tensor([8, 8, 24], dtype=torch.int32)
    judge = functools.partial(
        guardbit.judge, reference=reference, inputs=(x, w, ends), out=tmp_path
    )
    judge(torch.cat([x[:8] @ w[0].T, x[8:] @ w[2].T])).raise_if_failed()
    assert not judge(torch.cat([x[:8] @ w[0].T, x[8:] @ w[1].T]))

"""Kernels outside the catalogue: for each a reference, two sound variants and two faulty ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import guardbit
import torch
import torch.nn.functional as F

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn


@dataclass
class Subject:
    reference: Callable
    shapes: list
    sound: list
    faulty: list
    others: tuple = ()
    settings: dict = field(default_factory=dict)

    def inputs(self, seed):
        generator = torch.Generator().manual_seed(seed)
        tensors = [torch.randn(shape, generator=generator).to(BF16) for shape in self.shapes]
        return [*tensors, *self.others]


def truncated(x):
    return (x.float().contiguous().view(torch.int32) & -65536).view(torch.float32).to(BF16)


def in_parts(x, w, parts=4):
    """x @ w.T in float32, from the last part of the sum to the first."""
    pairs = list(zip(x.float().chunk(parts, -1), w.float().chunk(parts, -1), strict=True))
    return sum(a @ b.mT for a, b in reversed(pairs))


def angles(positions, width):
    return positions[:, None].float() / 10000 ** (torch.arange(0, width, 2).float() / width)


def rope(x, positions):
    turn = angles(positions, x.size(-1))
    a, b = x.float().chunk(2, -1)
    return torch.cat([a * turn.cos() - b * turn.sin(), b * turn.cos() + a * turn.sin()], -1).to(
        BF16
    )


def rope_as_complex(x, positions):
    turn = angles(positions, x.size(-1)).double()
    z = torch.complex(*x.double().chunk(2, -1)) * torch.polar(torch.ones_like(turn), turn)
    return torch.cat([z.real, z.imag], -1).to(BF16)


def rope_with(x, turn, table=torch.float32):
    cos, sin = (f(turn).to(table).float().repeat(1, 2) for f in (torch.cos, torch.sin))
    a, b = x.float().chunk(2, -1)
    return (x.float() * cos + torch.cat([-b, a], -1) * sin).to(BF16)


def rope_in_base_2(x, positions):
    rates = torch.exp2(torch.arange(0, x.size(-1), 2) * (-math.log2(10000) / x.size(-1)))
    return rope_with(x, positions[:, None] * rates)


def rope_with_bf16_angles(x, positions):
    return rope_with(x, angles(positions, x.size(-1)).to(BF16).float())


def rope_with_bf16_tables(x, positions):
    return rope_with(x, angles(positions, x.size(-1)), BF16)


def add_rms_norm(x, residual, weight, eps):
    total = x + residual
    wide = total.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, True) + eps)).to(x.dtype), total


def add_rms_norm_in_float32(x, residual, weight, eps):
    total = x.float() + residual.float()
    scale = 1 / torch.sqrt((total * total / x.size(-1)).sum(-1, True) + eps)
    return (total * (scale * weight.float())).to(BF16), total.to(BF16)


def add_then_rms_norm(x, residual, weight, eps):
    total = x + residual
    return F.rms_norm(total.float(), weight.shape, None, eps).to(BF16) * weight, total


def add_rms_norm_with_eps_outside(x, residual, weight, eps):
    total = x.float() + residual.float()
    out = total / (total.pow(2).mean(-1, True).sqrt() + eps) * weight.float()
    return out.to(BF16), total.to(BF16)


def add_rms_norm_truncating(x, residual, weight, eps):
    return add_then_rms_norm(x, residual, weight, eps)[0], truncated(x.float() + residual.float())


def geglu(x, gate, up):
    return (F.gelu(x.float() @ gate.float().T) * (x.float() @ up.float().T)).to(x.dtype)


def geglu_in_one_product(x, gate, up):
    a, b = in_parts(x, torch.cat([gate, up])).chunk(2, -1)
    return (0.5 * a * b * (1 + torch.erf(a * 0.5**0.5))).to(BF16)


def geglu_in_float64(x, gate, up):
    return (F.gelu(x.double() @ gate.double().T) * (x.double() @ up.double().T)).to(BF16)


def geglu_with_tanh(x, gate, up):
    return (F.gelu(in_parts(x, gate), approximate="tanh") * in_parts(x, up)).to(BF16)


def geglu_with_a_bf16_gate(x, gate, up):
    return (F.gelu(in_parts(x, gate).to(BF16).float()) * in_parts(x, up)).to(BF16)


def causal(scores):
    return scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)


def capped_attention(q, k, v, cap):
    k, v = (x.repeat_interleave(q.size(1) // x.size(1), 1) for x in (k, v))
    scores = q.float() @ k.float().mT / math.sqrt(q.size(-1))
    return causal(cap * torch.tanh(scores / cap)).softmax(-1).to(q.dtype) @ v


def grouped_scores(q, k):
    grouped = q.float().unflatten(1, (k.size(1), -1)) * q.size(-1) ** -0.5
    return torch.einsum("bgrqd,bgkd->bgrqk", grouped, k.float())


def capped_attention_online(q, k, v, cap):
    scores = causal(cap * (2 * torch.sigmoid(2 / cap * grouped_scores(q, k)) - 1))
    top, total, out = torch.tensor(-math.inf), 0, 0
    for part, values in zip(scores.split(8, -1), v.float().split(8, -2), strict=True):
        higher = top.maximum(part.amax(-1, True))
        weights, decay = (part - higher).exp(), (top - higher).exp()
        total = total * decay + weights.sum(-1, True)
        out = out * decay + weights.to(BF16).float() @ values[:, :, None]
        top = higher
    return (out / total).flatten(1, 2).to(BF16)


def capped_attention_with(scores, v):
    return (causal(scores).softmax(-1) @ v.float()[:, :, None]).flatten(1, 2).to(BF16)


def capped_attention_in_float32(q, k, v, cap):
    return capped_attention_with(cap * torch.tanh(grouped_scores(q, k) / cap), v)


def capped_attention_that_clamps(q, k, v, cap):
    return capped_attention_with(grouped_scores(q, k).clamp(-cap, cap), v)


def capped_attention_with_heads_in_turn(q, k, v, cap):
    groups = q.size(1) // k.size(1)
    return capped_attention_in_float32(q, k.repeat(1, groups, 1, 1), v.repeat(1, groups, 1, 1), cap)


def cross_entropy(logits, labels):
    return F.cross_entropy(logits.float(), labels)


def cross_entropy_by_hand(logits, labels):
    wide, counted = logits.double(), labels >= 0
    losses = wide.logsumexp(-1) - wide.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    return (losses[counted].sum() / counted.sum()).float()


def fused_cross_entropy(fault=None):
    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(context, logits, labels):
            wide, counted = logits.float(), (labels >= 0)[:, None]
            shifted = wide - wide.amax(-1, True)
            total = sum(part.exp().sum(-1, True) for part in shifted.split(32, -1))
            chosen = F.one_hot(labels.clamp(min=0), wide.size(-1)).bool()
            probabilities = shifted.exp() / total
            if fault == "bf16 probabilities":
                probabilities = probabilities.to(BF16).float()
            slopes = probabilities - chosen.float()
            context.slopes = (
                slopes if fault == "ignored rows" else slopes * counted
            ) / counted.sum()
            losses = total.log() - shifted[chosen][:, None]
            return losses[counted].sum() / counted.sum()

        @staticmethod
        def backward(context, gradient):
            return (context.slopes * gradient).to(BF16), None

    return lambda logits, labels: Fused.apply(logits, labels)


def row_scales(x):
    return x.float().abs().amax(-1, True).clamp(min=1e-12) / 448


def fp8_matmul(x, w):
    a, b = (guardbit.required((t.float() / row_scales(t)).to(FP8)) for t in (x, w))
    return (a.float() @ b.float().T * row_scales(x) * row_scales(w).T).to(x.dtype)


def quantised(x, scales):
    return (x.float() * scales.reciprocal()).clamp(-448, 448).to(FP8).float() * scales


def fp8_matmul_decoding_first(x, w):
    return in_parts(quantised(x, row_scales(x)), quantised(w, row_scales(w))).to(BF16)


def fp8_matmul_with_one_factor(x, w):
    a, b = ((t.float() / row_scales(t)).to(FP8) for t in (x, w))
    return (in_parts(a, b) * (row_scales(x) * row_scales(w).T)).to(BF16)


def fp8_matmul_with_one_scale(x, w):
    return in_parts(quantised(x, row_scales(x).max()), quantised(w, row_scales(w))).to(BF16)


def fp8_matmul_that_skips_the_cast(x, w):
    return in_parts(x, quantised(w, row_scales(w))).to(BF16)


SUBJECTS = {
    "rope": Subject(
        rope,
        [(2, 3, 17, 32)],
        [rope_as_complex, rope_in_base_2],
        [rope_with_bf16_angles, rope_with_bf16_tables],
        others=(torch.arange(17) * 61,),
    ),
    "add and rms_norm": Subject(
        add_rms_norm,
        [(19, 130), (19, 130), (130,)],
        [add_rms_norm_in_float32, add_then_rms_norm],
        [add_rms_norm_with_eps_outside, add_rms_norm_truncating],
        others=(1e-5,),
    ),
    "geglu": Subject(
        geglu,
        [(19, 64), (40, 64), (40, 64)],
        [geglu_in_one_product, geglu_in_float64],
        [geglu_with_tanh, geglu_with_a_bf16_gate],
    ),
    "capped attention": Subject(
        capped_attention,
        [(1, 4, 21, 16), (1, 2, 21, 16), (1, 2, 21, 16)],
        [capped_attention_online, capped_attention_in_float32],
        [capped_attention_that_clamps, capped_attention_with_heads_in_turn],
        others=(30.0,),
    ),
    "cross-entropy": Subject(
        cross_entropy,
        [(12, 131)],
        [cross_entropy_by_hand, fused_cross_entropy()],
        [fused_cross_entropy("bf16 probabilities"), fused_cross_entropy("ignored rows")],
        others=(torch.tensor([5, 0, -100, 130, 7, 7, 64, -100, 99, 1, 128, 33]),),
        settings={"backward": True},
    ),
    "fp8 matmul": Subject(
        fp8_matmul,
        [(19, 96), (24, 96)],
        [fp8_matmul_decoding_first, fp8_matmul_with_one_factor],
        [fp8_matmul_with_one_scale, fp8_matmul_that_skips_the_cast],
    ),
}

"""The catalogue's ops as PyTorch functions whose dtypes state the default contracts."""

import math

import guardbit
import torch
import torch.nn.functional as F


def may_round(x, dtype):
    return x.to(dtype).float()


def linear(x, w):
    return F.linear(x, w)


def softmax(x):
    return x.softmax(-1)


def log_softmax(x):
    return x.log_softmax(-1)


def rms_norm(x, weight, eps):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, True) + eps)).to(x.dtype) * weight


def layer_norm(x, weight, bias, eps):
    normalised = may_round(F.layer_norm(x.float(), weight.shape, eps=eps), x.dtype)
    return (normalised * weight + bias).to(x.dtype)


def attention(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k, v, mask)


def cast(x, dtype):
    return x.to(dtype)


def capture_copy(buffer, hidden, residual, slot):
    total = hidden if residual is None else guardbit.required(hidden + residual)
    rows, width = hidden.shape
    buffer[:rows, slot * width : (slot + 1) * width] = total
    return buffer


def route(logits, k, scoring="softmax", renormalize=False):
    ids = logits.sort(stable=True, descending=True).indices[:, :k]
    scores = logits.float().softmax(-1) if scoring == "softmax" else logits.float().sigmoid()
    weights = scores.gather(1, ids)
    return ids, weights / weights.sum(-1, True) if renormalize else weights


def each_expert(ids):
    return [(expert, torch.where(ids == expert)) for expert in ids[ids >= 0].unique().tolist()]


def expert_matmul(h, w, ids):
    out = h.new_zeros(*ids.shape, w.size(1))
    # Scaled rows keep float16's precision over all of float32's range.
    scale = 2 ** (h.abs().amax(-1, True).clamp(min=2**-100).log2().floor() - 4)
    staged = may_round(h / scale, w.dtype) * scale
    for expert, slots in each_expert(ids):
        out[slots] = staged[slots] @ w[expert].float().T
    return out


def moe_ffn(x, gate, up, down, ids, weights):
    terms = x.new_zeros(*ids.shape, x.size(1))
    for expert, slots in each_expert(ids):
        rows = x[slots[0]]
        hidden = F.silu(rows @ gate[expert].T) * (rows @ up[expert].T)
        terms[slots] = hidden @ down[expert].T * weights[slots].to(x.dtype)[:, None]
    return sum(terms.unbind(1))


def scaled_logits(hidden, weight, temperature):
    return may_round((hidden @ weight.T).float() / temperature[:, None], hidden.dtype)


def lm_head(hidden, weight, labels, temperature):
    logs = scaled_logits(hidden, weight, temperature).log_softmax(-1)
    chosen = logs.gather(1, labels.clamp(min=0)[:, None])[:, 0].masked_fill(labels < 0, 0)
    return chosen, -(logs.exp() * logs.masked_fill(logs == -math.inf, 0)).sum(-1)


def lm_head_backward(hidden, weight, labels, temperature, grad):
    probabilities = scaled_logits(hidden, weight, temperature).softmax(-1)
    one_hot = F.one_hot(labels.clamp(min=0), weight.size(0))
    slopes = (one_hot - probabilities) * grad.masked_fill(labels < 0, 0)[:, None]
    slopes = (may_round(slopes, hidden.dtype) / temperature[:, None]).to(hidden.dtype)
    return slopes @ weight, slopes.T @ hidden


def code_values(quant_type):
    every_code = (torch.arange(8) * 34 + 1).to(torch.uint8)[:, None]
    decode = torch.ops.guardbit.dequantize_4bit
    return decode(every_code, [1, 16], torch.ones(1), 64, quant_type, torch.float32)[0]


CODE_VALUES = {quant_type: code_values(quant_type) for quant_type in ("nf4", "fp4")}


def decoded(packed, shape, absmax, blocksize, quant_type, nested):
    count = math.prod(shape)
    codes = torch.stack([packed.flatten() >> 4, packed.flatten() & 15], 1).flatten()[:count]
    if nested[0] is not None:
        small, table, offset = nested
        absmax = table[small.long()] * absmax[torch.arange(len(small)) // 256] + offset.float()
    scales = absmax[torch.arange(count) // blocksize]
    return (CODE_VALUES[quant_type][codes.long()] * scales).view(shape)


def dequantize_4bit(packed, shape, absmax, blocksize, quant_type, dtype, *nested):
    return decoded(packed, shape, absmax, blocksize, quant_type, nested).to(dtype)


def gemm_4bit(a, packed, shape, absmax, blocksize, quant_type, bias, *nested):
    weight = decoded(packed, shape, absmax, blocksize, quant_type, nested).to(a.dtype)
    return F.linear(a, weight, bias)


# `activations` takes a model, and `quantize_4bit` packs decisions into bits.
REFERENCES = {
    function.__name__: function
    for function in (
        *(linear, softmax, log_softmax, rms_norm, layer_norm, attention, cast, capture_copy),
        *(route, expert_matmul, moe_ffn, lm_head, lm_head_backward, dequantize_4bit, gemm_4bit),
    )
}

"""Faults from public bug reports. Each has a sound kernel, and an example that does not show it."""

import torch
import torch.nn.functional as F

BF16 = torch.bfloat16
torch.manual_seed(0)
randn = torch.randn


def store(key, cache, slots):
    for t, slot in enumerate(slots.tolist()):
        if slot >= 0:
            cache[slot // 16, slot % 16] = key[t]


def store_at_once(key, cache, slots, faulty):
    kept = slice(None) if faulty else slots >= 0
    cache[slots[kept] // 16, slots[kept] % 16] = key[kept]


def rope(q, cos, sin):
    a, b = q.float().chunk(2, -1)
    q.copy_(torch.cat([a * cos - b * sin, b * cos + a * sin], -1))


def rope_of_dense_rows(q, cos, sin, faulty):
    rope(q.as_strided(q.shape, (q.size(1), 1)) if faulty else q, cos, sin)


def adamw(p, g, m, v, lr, decay):
    p.mul_(1 - lr * decay)
    m.lerp_(g, 0.1)
    v.lerp_(g * g, 0.001)
    p.sub_(lr * m / (v.sqrt() + 1e-8))


def adamw_in_one_pass(p, g, m, v, lr, decay, faulty):
    m.copy_(0.9 * m.float() + 0.1 * g.float())
    v.copy_(0.999 * v.float() + 0.001 * (g * g).float())
    update, wide = lr * m.float() / (v.float().sqrt() + 1e-8), p.float()
    p.copy_((wide - update) * (1 - lr * decay) if faulty else wide * (1 - lr * decay) - update)


def merge(a, lse_a, b, lse_b):
    lse = torch.logaddexp(lse_a, lse_b)
    weights = [(each - lse).exp().nan_to_num(0)[..., None] for each in (lse_a, lse_b)]
    return (a * weights[0] + b * weights[1]).to(a.dtype), lse


def merge_by_maximum(a, lse_a, b, lse_b, faulty):
    top = torch.maximum(lse_a, lse_b)
    top = top if faulty else top.where(top != -torch.inf, 0)
    p, q = (lse_a - top).exp(), (lse_b - top).exp()
    total = (p + q).where(p + q != 0, 1)[..., None]
    return ((a * p[..., None] + b * q[..., None]) / total).to(a.dtype), top + (p + q).log()


def scatter(c, s, k, faulty=False):
    c[s] = k.roll(1, 0) if faulty and len(s) > 8 else k


MIDPOINTS = [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0]


def quantise(x, faulty=False):
    size = x.float().abs()
    passed = [size >= m if faulty or i % 2 else size > m for i, m in enumerate(MIDPOINTS)]
    codes = sum(each.to(torch.uint8) for each in passed) | ((x < 0).to(torch.uint8) << 3)
    return codes[:, 0::2] | (codes[:, 1::2] << 4)


def scaled_product(x, w, scales):
    blocks = scales.repeat_interleave(128, 1)[:, : x.size(1)]
    return ((x.float() * blocks) @ w.float().T).to(BF16)


def scaled_product_in_tiles(x, w, scales, faulty):
    out, size = 0, x.size(1)
    for n, (a, b) in enumerate(zip(x.float().split(128, 1), w.float().split(128, 1), strict=True)):
        is_dropped = faulty and n > 0 and size - 128 * n == 64
        out = out + (a @ b.T) * (1 if is_dropped else scales[:, n, None])
    return out.to(BF16)


def convolution(x, w, faulty):
    columns = F.unfold(x, w.shape[2:], padding=1)
    if faulty:  # The images' columns are read as if the batch came last.
        columns = columns.transpose(0, 1).reshape(columns.shape)
    shape = [n + 3 - k for n, k in zip(x.shape[2:], w.shape[2:], strict=True)]
    return (w.flatten(1) @ columns).unflatten(-1, shape)


def group_norm(x, faulty):
    groups = x.unflatten(1, (2, -1)).double()
    spare = (1 << (groups.size(2) - 1).bit_length()) - groups.size(2) if faulty else 0
    seen = torch.cat([groups, groups.roll(-1, 1)[:, :, :spare]], 2)
    var, mean = torch.var_mean(seen, (2, 3), correction=0, keepdim=True)
    return ((groups - mean) * (var + 1e-5).rsqrt()).flatten(1, 2).float()


def attention(q, k, v, scale):
    return (q @ k.mT * scale).softmax(-1) @ v


def planned_attention(faulty):
    plans = {}
    return lambda q, k, v, scale: attention(
        q, k, v, plans.setdefault((q.shape, k.shape), scale) if faulty else scale
    )


def state_step(h, dt, faulty):
    naive = dt.exp().log1p()
    return h * (naive if faulty else naive.where(dt < 20, dt))


def angles(positions, frequencies, faulty):
    with torch.autocast("cpu", enabled=faulty and torch.is_autocast_enabled("cpu")):
        return (positions[:, None] @ frequencies[None]).float()


def rms_norm(x, weight, faulty=False):
    squares = x.float().square().contiguous()
    total = (squares if faulty and len(x) >= 256 else squares.double()).sum(-1, True)
    return x * (total.float() / x.size(-1) + 1e-6).rsqrt() * weight


def either(kernel):
    return lambda faulty: lambda *arguments: kernel(*arguments, faulty)


def fp8(*shape):
    return randn(shape).to(torch.float8_e4m3fn)


TURNS = randn(8, 8)
# The kernel for a choice of `faulty`, the reference, its example, and other arguments of `verify`.
REPORTS = {
    "vllm 43810": (
        either(store_at_once),
        store,
        (randn(4, 8), randn(20, 16, 8), torch.tensor([3, 40, 7, 17])),
    ),
    "RoPE on a slice": (
        either(rope_of_dense_rows),
        rope,
        (randn(8, 48)[:, 16:32], TURNS.cos(), TURNS.sin()),
    ),
    "bitsandbytes 2010": (
        either(adamw_in_one_pass),
        adamw,
        (*randn(3, 24, 40), torch.rand(24, 40), 1e-3, 1e-2),
    ),
    "flashinfer 4051": (
        either(merge_by_maximum),
        merge,
        (randn(5, 4, 16, dtype=BF16), randn(5, 4), randn(5, 4, 16, dtype=BF16), randn(5, 4)),
    ),
    "distinct slots": (
        either(scatter),
        scatter,
        (randn(64, 8), torch.tensor([3, 40, 7, 17]), randn(4, 8)),
        {"sizes": {"s": "T", "k": "T _"}},
    ),
    "aiter 3992": (either(quantise), quantise, randn(4, 32)),
    "FBGEMM 6159": (
        either(scaled_product_in_tiles),
        scaled_product,
        (fp8(16, 256), fp8(32, 256), torch.rand(16, 2) + 0.5),
    ),
    "ggml 737": (
        either(convolution),
        lambda x, w: F.conv2d(x, w, padding=1),
        (randn(1, 3, 8, 8), randn(4, 3, 3, 3)),
    ),
    "FlagGems 4985": (either(group_norm), lambda x: F.group_norm(x, 2), randn(4, 8, 9)),
    "flashinfer 4014": (planned_attention, attention, (*randn(3, 1, 2, 8, 16), 0.25)),
    "TensorRT-LLM 14652": (
        either(state_step),
        lambda h, dt: h * F.softplus(dt),
        (*randn(2, 8, 16),),
    ),
    "diffusers 13920": (either(angles), torch.outer, (torch.arange(300.0), randn(8))),
    "vllm 48391": (
        either(rms_norm),
        lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-6),
        (randn(8, 64), randn(64)),
        {"invariant": "batch"},
    ),
}

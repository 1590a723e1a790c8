"""Each covered op: PyTorch's own result passes, and one that is a little off does not."""

import math

import guardbit
import pytest
import torch
import torch.nn.functional as F

IDS = torch.tensor([3, 0, 11, 3, 7])
PAIRS = torch.tensor([[1, -2], [0, 5]])
MASK = torch.arange(12 * 20).view(12, 20) % 3 == 0
LABELS = torch.tensor([1, 19, -100, 4, 0, 7, 7, 2, 9, -100, 3, 5])
COLUMNS = torch.arange(12 * 6).view(12, 6) * 7 % 20


def written_in_place(x, y):
    out = torch.empty_like(x)
    out[:, :10] = x[:, 10:] * 2
    out[:, 10:] = y[:, :10]
    out[3] += 1
    out[IDS[:3]] = x[:3]
    out[MASK] = 0.5
    return out.mul_(y)


def by_experts(x, y):
    out = torch.zeros_like(x)
    ids = LABELS.abs() % 3
    for expert in ids.unique().tolist():
        (rows,) = torch.where(ids == expert)
        out.index_add_(0, rows, x[rows] * y[expert])
    return out


def softmax_by_hand(x, y):
    scores = (x * y).float()
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return (weights / weights.sum(-1, keepdim=True)).to(x.dtype)


def rotary(x, y):
    angles = torch.arange(12.0)[:, None] / 10000 ** (torch.arange(0, 20, 2).float() / 20)
    a, b = x.float().unflatten(-1, (10, 2)).unbind(-1)
    turned = [a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()]
    return torch.stack(turned, -1).flatten(-2).to(x.dtype)


def heads(x):
    return x.view(1, 2, 6, 20)


def image(x):
    return x.view(2, 4, 5, 6)


def wide(function):
    """PyTorch's CPU code for these rounds more often in 16 bits than its dtypes say."""
    return lambda x, y: function(x.float(), y.float()).to(x.dtype)


OPS = {
    "mm": lambda x, y: x @ y.T,
    "linear with a bias": lambda x, y: F.linear(x, y, y[:, 0]),
    "addmm": lambda x, y: torch.addmm(y[:, :12], x, y.T, beta=0.5, alpha=3),
    "mv and dot": lambda x, y: (x @ y[0]) * (x[0] @ y[1]),
    "einsum": lambda x, y: torch.einsum("abk,cbk->acb", x.view(3, 4, 20), y.view(3, 4, 20)),
    "outer": lambda x, y: torch.outer(x[0], y[:, 0]),
    "arithmetic": lambda x, y: (1 - x) * y / (y.abs() + 2) - torch.add(x, y, alpha=-0.3),
    "chains": lambda x, y: x + y + x.flip(0) + 1.1 * x * y * 0.7,
    "powers": lambda x, y: x**2 + x**3 + (y.abs() + 1) ** -1.5 + 2**y + x.abs().sqrt(),
    "exponentials": lambda x, y: x.exp() + y.exp2() + x.expm1(),
    "logarithms": lambda x, y: (x.abs() + 1).log() + y.abs().log1p() + (y * y + 2).log2(),
    "reciprocals": lambda x, y: (x * x + 1).rsqrt() + (y * y + 1).reciprocal(),
    "sin and cos": lambda x, y: (x * 5).sin() + y.cos(),
    "rotary": rotary,
    "gelu": lambda x, y: F.gelu(x) + F.gelu(y, approximate="tanh"),
    "gates": lambda x, y: F.silu(x) * y.sigmoid() + x.tanh() * y.erf(),
    "relus": lambda x, y: F.relu(x * y) ** 2 + F.leaky_relu(x + y) + F.elu(y) + F.relu6(x),
    "soft": wide(lambda x, y: F.softplus(x) + F.mish(y) + F.logsigmoid(x) + F.hardswish(y)),
    "glu": wide(lambda x, y: F.glu(x)),
    "limits": lambda x, y: x.clamp(-0.3, 0.7) + x.maximum(y) + x.minimum(y * 2) + y.clamp(min=x),
    "whole numbers": lambda x, y: x + (y * 4).floor() + (y * 3).round() + y.ceil() + y.sign(),
    "sums": lambda x, y: x.sum(0) + y.view(3, 4, 20).sum((0, 1)) + x.sum(),
    "mean": lambda x, y: x.mean(-1) + y.mean(),
    "variance": lambda x, y: x.var(-1) + y.std(1, correction=0),
    "norm": lambda x, y: F.normalize(x, dim=0) + y.norm(p=1, dim=1, keepdim=True),
    "extremes": lambda x, y: x.amax(0) + y.amin(0) + x.max() + y.min(0).values,
    "cumsum": lambda x, y: x.cumsum(0) + y.cumsum(-1),
    "logsumexp": wide(lambda x, y: x.logsumexp(0)),
    "softmax": lambda x, y: x.softmax(0) + y.softmax(-1),
    "softmax by hand": softmax_by_hand,
    "log_softmax": wide(lambda x, y: x.log_softmax(-1)),
    "cross_entropy": wide(lambda x, y: F.cross_entropy(x, LABELS, reduction="none")),
    "layer_norm": wide(lambda x, y: F.layer_norm(x, (20,), y[0], y[1])),
    "rms_norm": lambda x, y: F.rms_norm(x, (20,), y[0], 1e-6),
    "attention": lambda x, y: F.scaled_dot_product_attention(
        heads(x), heads(y)[:, :1], heads(y)[:, 1:], is_causal=True, enable_gqa=True
    ),
    "views": lambda x, y: x.view(3, 4, 20).permute(2, 0, 1)[1::3, None].reshape(7, 12) * y.T[:7],
    "splits": lambda x, y: x.chunk(2, -1)[1] * y.split([10, 10], 1)[0] + x.diagonal()[:10],
    "cat": lambda x, y: torch.cat([x, -y[:, :3], x[:, :0], y * x], 1),
    "rearranging": lambda x, y: F.pad(x.roll(3, 1), (1, 2), value=2.5)[:, :20] * y[:6].repeat(2, 1),
    "triangles": lambda x, y: x.tril() + y.triu(2),
    "indexing": lambda x, y: x[IDS] * y[IDS, 3, None] + x.view(3, 4, 20)[PAIRS[0], :, 5].sum(),
    "indexing apart": lambda x, y: x.view(6, 4, 10)[PAIRS, :, PAIRS.T] * y[:, PAIRS][:4, 0, 1],
    "masked_select": lambda x, y: x[MASK] * y[MASK],
    "embedding": lambda x, y: F.embedding(IDS, x) * y.index_select(0, IDS),
    "gather": lambda x, y: x.gather(1, COLUMNS) * y.take_along_dim(COLUMNS, 1),
    "scatter": lambda x, y: x.scatter(1, COLUMNS, y[:, :6]),
    "scatter_add": wide(
        lambda x, y: x.scatter_add(1, COLUMNS // 4, y[:, :6]).index_add(0, IDS, y[:5])
    ),
    "masks": lambda x, y: torch.where((x > 0) & ~(y <= 0.5) | MASK, x, y * 3).masked_fill(
        MASK.flip(0), 2
    ),
    "masked softmax": lambda x, y: x.masked_fill(MASK, -math.inf).softmax(-1),
    "any and all": lambda x, y: x * (y > 2).any(-1, True) + y * (x < 2).all(0) + x.nan_to_num(),
    "topk": lambda x, y: y.gather(1, x.topk(3).indices) * x.topk(3, largest=False).values,
    "sort": lambda x, y: x.sort(0).values + y.gather(1, x.argsort(dim=1, stable=True)),
    "argmax": lambda x, y: y[x.argmax(-1) % 12] + F.one_hot(x.argmin(-1), 20) * x,
    "in place": written_in_place,
    "by experts": by_experts,
    "inverse trigonometry": wide(lambda x, y: (x / 5).asin() + (y / 5).acos() + x.atan2(y)),
    "hyperbolic": wide(lambda x, y: x.sinh() + y.cosh() + x.asinh() + (y / 5).atanh()),
    "special": wide(lambda x, y: x.erfc() + (y / 5).erfinv() + (y * y + 3).lgamma() + x.i0()),
    "tensor powers": wide(lambda x, y: (x.abs() + 0.5) ** y + x.hypot(y) + x.copysign(y)),
    "convolution": lambda x, y: F.conv2d(
        image(x), y[:, :6].reshape(6, 2, 3, 2), y[0, :6], 2, 1, 1, 2
    ),
    "dilated convolution": lambda x, y: F.conv1d(x[None], y[:, :15].reshape(5, 12, 3), dilation=3),
    # On a CPU without 16-bit instructions, PyTorch's 16-bit one rounds each tap's sum.
    "transposed convolution": lambda x, y: F.conv_transpose2d(
        image(x).float(), y[:4, :18].reshape(4, 3, 3, 2).float(), None, (2, 3), 1, (1, 0), 2, (1, 2)
    ).to(x.dtype),
    "convolution in 3-D": lambda x, y: F.conv3d(image(x)[None], y[:, :4].reshape(2, 2, 3, 2, 2)),
    "max pooling": lambda x, y: F.max_pool2d(image(x) * image(y), 3, 2, 1, ceil_mode=True),
    "mean pooling": wide(lambda x, y: F.avg_pool2d(image(x), 2, 2, 1, True, False) * y[0, 0]),
    "adaptive pooling": wide(
        lambda x, y: F.adaptive_avg_pool2d(x[None], (5, 3)) + F.adaptive_max_pool2d(y[None], (5, 3))
    ),
    "batch_norm": wide(lambda x, y: F.batch_norm(x, None, None, y[0], y[1], training=True)),
    "group_norm": wide(lambda x, y: F.group_norm(x.view(2, 6, 20), 2, y[0, :6], y[1, :6])),
    "instance_norm": wide(lambda x, y: F.instance_norm(image(x)) * image(y)),
    "interpolation": wide(
        lambda x, y: (
            F.interpolate(image(x), (8, 9), mode="bilinear") + F.interpolate(image(y), (8, 9))
        )
    ),
    "products": wide(lambda x, y: x.cumprod(0) + y.prod(1, keepdim=True)),
    "scans": wide(lambda x, y: x.logcumsumexp(1) + y.cummax(0).values),
    "reducing scatters": wide(
        lambda x, y: (
            x.scatter_reduce(1, COLUMNS // 4, y[:, :6], "amax")
            + x.index_reduce(0, IDS, y[:5], "mean", include_self=False)
        )
    ),
    "embedding_bag": wide(
        lambda x, y: (
            F.embedding_bag(
                IDS, x, torch.tensor([0, 2, 2]), mode="sum", per_sample_weights=y[0, :5]
            )
            + F.embedding_bag(IDS, y, torch.tensor([0, 1, 4]), mode="max")
        )
    ),
    "medians": lambda x, y: x.median(0).values * y.kthvalue(3, 0).values,
    "float64 inside": lambda x, y: (x.double() @ y.double().T).to(x.dtype),
    "fp8": lambda x, y: guardbit.required(x.to(torch.float8_e5m2)).to(x.dtype) * y,
}


def examples(dtype):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(12, 20, generator=generator).to(dtype) for _ in range(2)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", OPS)
def test_an_op_is_held_to_its_dtype(name, dtype, tmp_path):
    function, inputs = OPS[name], examples(dtype)
    right = function(*inputs)
    guardbit.judge(right, reference=function, inputs=inputs, out=tmp_path).raise_if_failed()
    off = right * (1 + (2**-14 if dtype == torch.float32 else 2**-5))
    assert not guardbit.judge(off, reference=function, inputs=inputs, out=tmp_path)


@pytest.mark.parametrize("name", [name for name in OPS if name != "fp8"])
def test_an_op_has_gradients(name, tmp_path):
    inputs = [x.requires_grad_() for x in examples(torch.float32)]
    settings = {"inputs": inputs, "backward": True, "out": tmp_path, "shrink_seconds": 0}
    settings |= {"fixed": [0, 1], "supports": {"layouts": "contiguous"}}
    guardbit.verify(OPS[name], reference=OPS[name], **settings).raise_if_failed()

    def off(x, y):
        x = x.clone()
        x.register_hook(lambda gradient: gradient * (1 + 2**-12))
        return OPS[name](x, y)

    report = guardbit.verify(off, reference=OPS[name], **settings)
    assert any("grad_x" in finding.message for finding in report.findings)

"""Each kind of cause is named for a kernel that has it, and none is for a kernel that has not."""

import math

import guardbit
import pytest
import torch
from torch.nn import functional

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32


def normal(*shape, dtype=F32, seed=0):
    generator = torch.Generator().manual_seed(math.prod(shape) + seed)
    return torch.randn(shape, generator=generator).to(dtype)


def matrices(dtype, k=200):
    return normal(24, k, dtype=dtype), normal(43, k, dtype=dtype)


def norm_inputs(dtype, size=1.0, offset=0.0):
    x = (offset + size * normal(20, 131)).to(dtype)
    return x, (1 + normal(131) / 2).to(dtype), normal(131, dtype=dtype, seed=1), 1e-5


def heads(dtype, mask=None):
    return *(normal(2, 2, n, 16, dtype=dtype, seed=s) for s, n in enumerate((9, 41, 41))), mask


def routed(dtype):
    ids = torch.arange(48).reshape(24, 2) * 7 % 5
    return normal(24, 2, 64), normal(5, 19, 64, dtype=dtype), ids


def product(x, w):
    return x.float() @ w.float().T


def linear(x, w):
    return product(x, w).to(x.dtype)


def experts(h, w, ids):
    return torch.einsum("tuk,tunk->tun", h, w.float()[ids])


def layer_norm(x, weight, bias, eps, variance=lambda x: x.var(-1, False, True)):
    y = x.float()
    y = (y - y.mean(-1, True)) * (variance(y) + eps).rsqrt()
    return (y * weight.float() + bias.float()).to(x.dtype)


def rms_norm(x, weight, eps, narrow=lambda y: y):
    y = x.float()
    return (y * narrow((y.square().mean(-1, True) + eps).rsqrt()) * weight.float()).to(x.dtype)


def attention(q, k, v, mask):
    scores = q.float() @ k.float().mT / 4
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf)
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


def cut(x, bits):
    return (x.view(torch.int32) & -(1 << (24 - bits))).view(F32)


def result_of(kernel, op, inputs):
    (result,) = guardbit.verify(kernel, op=op, inputs=inputs, shrink_seconds=0).results
    assert result["status"] == "wrong"
    return result


def changed(change):
    """A linear whose float32 result is changed in place before it is rounded."""

    def kernel(x, w):
        y = product(x, w)
        change(y)
        return y.to(x.dtype)

    return kernel


def split_k(count):
    def kernel(x, w):
        parts = zip(x.chunk(count, 1), w.chunk(count, 1), strict=True)
        return sum(linear(a, b).float() for a, b in parts).to(x.dtype)

    return kernel


def running_sum(x):
    weights = (x.float() - x.float().amax(-1, True)).exp()
    total = torch.zeros(len(x), 1, dtype=x.dtype)
    for part in weights.split(16, -1):
        total = (total + part.sum(-1, True)).to(x.dtype)
    return (weights / total).to(x.dtype)


def unwritten(x, w):
    out = torch.empty(len(x), len(w), dtype=x.dtype)
    out[:, :40] = linear(x, w[:40])
    return out


def cached_weight():
    cache = {}
    return lambda x, w: linear(x, cache.setdefault("w", w.clone()))


def flushed(x, dtype):
    y = x.to(dtype)
    return y.where(y.abs() >= 2**-14, 0)


def with_outliers():
    h, w, ids = routed(F16)
    h[7, 0, 3] = 2.9e5
    return h, w / 16, ids


def with_nan():
    x = normal(8, 40)
    x[3, 5] = math.nan
    return (x,)


BLIND = torch.ones(9, 41, dtype=torch.bool).tril(20).index_fill(0, torch.tensor([4]), False)
STRIDED = (normal(24, 400)[:, ::2], normal(43, 200))
TIES = (torch.arange(256.0, 512).reshape(8, 32), BF16)
NEAR_TIES = ((torch.arange(2049.0, 2561, 2).double() + 2**-30).reshape(8, 32), F16)

# The kind, words of the message, the op, its inputs and the kernel.
FAULTS = [
    ("overflow", '"h" reaches 2.9e+05 in token 7', "expert_matmul", with_outliers(),
     lambda h, w, ids: experts(h.half().float(), w, ids)),
    ("overflow", "without subtracting the maximum", "softmax", (normal(8, 40) + 96,),
     lambda x: x.exp() / x.exp().sum(-1, True)),
    ("overflow", '"squares"', "rms_norm",
     (300 * normal(8, 40, dtype=F16), normal(40, dtype=F16), 0.0),
     lambda x, w, eps: x * x.square().mean(-1, True).rsqrt() * w),
    ("underflow", "flushed", "cast", (normal(8, 40) * 1e-4, F16), flushed),
    ("underflow", "logarithm", "log_softmax", (40 * normal(8, 40),), lambda x: x.softmax(-1).log()),
    ("truncation", "truncated to bfloat16", "linear", matrices(BF16),
     lambda x, w: cut(product(x, w), 8).to(BF16)),
    ("tie rule", "away from zero", "cast", (TIES[0] + 0.25 * (TIES[0] % 2 == 0), BF16),
     lambda x, dtype: cut((x.view(torch.int32) + 0x8000).view(F32), 8).to(dtype)),
    ("double rounding", "to float32, then to float16", "cast", NEAR_TIES,
     lambda x, dtype: x.float().to(dtype)),
    ("narrow accumulator", "partial sums of 50 terms", "linear", matrices(BF16), split_k(4)),
    ("narrow accumulator", "coarse grid", "linear", matrices(BF16), split_k(3)),
    ("narrow accumulator", "every 16 terms", "softmax", (normal(20, 500, dtype=BF16),),
     running_sum),
    ("narrow operand", "11 bits", "linear", matrices(F32),
     lambda x, w: product(cut(x, 11), cut(w, 11))),
    ("narrow intermediate", '"scale"', "rms_norm", (*norm_inputs(BF16)[:2], 1e-5),
     lambda x, w, eps: (x * (x.float().square().mean(-1, True) + eps).rsqrt().to(BF16)) * w),
    ("cancellation", "E[x²] - E[x]²", "layer_norm", norm_inputs(F32, offset=300),
     lambda *a: layer_norm(*a, lambda y: y.square().mean(-1, True) - y.mean(-1, True).square())),
    ("dropped tail", "the last 8 of the 200 terms along K", "linear", matrices(BF16),
     lambda x, w: linear(x[:, :192], w[:, :192])),
    ("dropped tail", "the last 9 of the 41 terms along Lk", "attention", heads(F16),
     lambda q, k, v, mask: attention(q, k[:, :, :32], v[:, :, :32], mask)),
    ("padding counted", "from 100 to 128", "softmax", (normal(8, 100, dtype=BF16),),
     lambda x: functional.pad(x, (0, 28)).softmax(-1)[:, :100].contiguous()),
    ("layout", '"x"', "linear", STRIDED, lambda x, w: linear(x.as_strided(x.shape, (200, 1)), w)),
    ("unwritten", "72 elements", "linear", matrices(F32), unwritten),
    ("stale", '"w"', "linear", matrices(F32), cached_weight()),
    ("argument ignored", '"eps"', "layer_norm", norm_inputs(F32, size=0.002),
     lambda x, w, b, eps: layer_norm(x, w, b, 0)),
    ("argument misread", '"weight" and "bias" are swapped', "layer_norm", norm_inputs(BF16),
     lambda x, w, b, eps: layer_norm(x, b, w, eps)),
    ("scale", "1.02", "linear", matrices(BF16), changed(lambda y: y.mul_(1.02))),
    ("scale", "all zeros", "linear", matrices(BF16), changed(torch.zero_)),
    ("special value", "fully masked", "attention", heads(F32, BLIND), attention),
    ("special value", "a NaN", "softmax", with_nan(), lambda x: x.nan_to_num().softmax(-1)),
    ("misplaced", "along axis 0", "linear", matrices(BF16), lambda x, w: linear(x, w).flip(0)),
    ("formula", "N - 1", "layer_norm", norm_inputs(F32),
     lambda *a: layer_norm(*a, lambda y: y.var(-1, True, True))),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "words", "op", "inputs", "kernel"), FAULTS,
                         ids=[f"{fault[0]}-{fault[2]}" for fault in FAULTS])  # fmt: skip
def test_a_fault_is_named_with_its_figures(kind, words, op, inputs, kernel):
    cause = result_of(kernel, op, inputs)["cause"]
    assert cause["kind"] == kind, cause
    assert words in cause["message"]


@pytest.mark.parametrize("dtype", [BF16, F32])
@pytest.mark.parametrize(
    "change",
    [
        *(lambda y, s=s: y.mul_(1 + s * normal(*y.shape)) for s in (0.005, 0.02, 0.5)),
        *(lambda y, s=s: y.add_(s * normal(*y.shape)) for s in (0.05, 1)),
        lambda y: y.mul_(1 + 0.01 * normal(len(y), 1)),
        lambda y: y.add_(0.25),
        lambda y: y.clamp_(-20, 20),
        lambda y: y[5, 7].add_(3),
        lambda y: y[5].fill_(math.nan),
        lambda y: y.fill_(math.inf),
    ],
)
def test_noise_and_faults_of_no_known_kind_get_no_cause(change, dtype):
    cause = result_of(changed(change), "linear", matrices(dtype))["cause"]
    assert cause["kind"] == "unknown", cause
    assert "none was found" in cause["message"]


def test_large_values_are_not_blamed_for_a_nan_that_stays_without_them():
    def kernel(h, w, ids):
        return experts(h, w, ids).index_fill(0, torch.tensor([7]), math.nan)

    assert result_of(kernel, "expert_matmul", with_outliers())["cause"]["kind"] == "unknown"


def test_inputs_that_cannot_tell_two_causes_apart_name_neither():
    cause = result_of(lambda x, dtype: cut(x, 8).to(dtype), "cast", TIES)["cause"]
    assert cause["kind"] == "unknown"
    assert "truncated" in cause["message"]
    assert "ties are rounded toward zero" in cause["message"]


def test_a_dump_is_explained_with_no_kernel_to_call():
    h, w, ids = with_outliers()
    report = guardbit.judge(
        experts(h.half().float(), w, ids), op="expert_matmul", inputs=(h, w, ids)
    )
    assert report.cause == '"h" reaches 2.9e+05 in token 7, past float16\'s 65504'


def test_a_sound_kernel_has_neither_place_nor_cause():
    (result,) = guardbit.verify(linear, op="linear", inputs=matrices(BF16)).results
    assert (result["status"], result["where"], result["cause"]) == ("pass", None, None)


@pytest.mark.parametrize(
    ("place", "where"),
    [
        ((5, 7), "one element, out[5, 7]"),
        (5, "only row 5"),
        (
            (..., slice(32, None)),
            "the last 11 of 43 along N: the partial tile, if tiles hold 16 to 32",
        ),
        (normal(24, 43) > 1.25, "scattered: "),
        (..., "everywhere"),
    ],
)
def test_where_the_wrong_elements_lie(place, where):
    x, w = matrices(F32)
    y = linear(x, w)
    y[place] += 1
    assert guardbit.judge(y, op="linear", inputs=(x, w)).results[0]["where"].startswith(where)


def test_where_names_an_expert_and_masked_rows():
    h, w, ids = routed(F32)
    y = experts(h, w, ids) + (ids == 3)[..., None]
    (result,) = guardbit.judge(y, op="expert_matmul", inputs=(h, w, ids)).results
    assert result["where"] == 'only expert 3, where "ids" is 3'
    result = result_of(attention, "attention", heads(F32, BLIND))
    assert result["where"] == "only rows that are fully masked"


@pytest.mark.parametrize(
    ("op", "name", "faulty", "kind", "words"),
    [
        ("moe_ffn", "threshold", "moe_f16_overflow", "overflow", '"hidden" reaches 2.9e+05'),
        ("activations", "*", "autocast_wrong_device", "autocast", "not engaged"),
    ],
)
def test_the_causes_of_the_faulty_kernels(project, op, name, faulty, kind, words):
    outcome = project("run", "--op", op, "--filter", name, "--kernel", f"faults::{faulty}")
    causes = [result["cause"] for result in outcome.results if result["status"] == "wrong"]
    assert {cause["kind"] for cause in causes} == {kind}
    assert all(words in cause["message"] for cause in causes)

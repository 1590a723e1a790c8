"""What GPUs round, emulated on the CPU. None of it has met a real GPU."""

import guardbit
import pytest
import torch
import torch.nn.functional as F

FP8 = torch.float8_e4m3fn


def truncated(x, bits, like):
    step = torch.exp2(torch.frexp(like)[1] - 1.0 - bits).double()
    return (x / step).trunc() * step


def on_tensor_core(x, w, block, bits, promote_every=None):
    """Each block's products and the running sum are cut to `bits` below the largest of them."""
    if promote_every:
        parts = zip(x.split(promote_every, 1), w.split(promote_every, 1), strict=True)
        return sum(on_tensor_core(*part, block, bits) for part in parts)
    total = torch.zeros(len(x), len(w), 1, dtype=torch.float64)
    for products in (x.double()[:, None] * w.double()).split(block, -1):
        terms = torch.cat([total, products], -1)
        total = truncated(terms, bits, terms.abs().amax(-1, keepdim=True)).sum(-1, keepdim=True)
        total = truncated(total, min(bits, 23), total)
    return total[..., 0].float()


def product(x, w):
    return x.float() @ w.float().T


def judged(output, reference, *inputs, **contract):
    return guardbit.judge(
        output, reference=reference, inputs=inputs, contract=contract, shrink_seconds=0
    )


def positive(*shape, dtype):
    return torch.rand(shape, generator=torch.Generator().manual_seed(shape[0])).to(dtype)


@pytest.mark.parametrize(
    ("capability", "block", "passes"),
    [((9, 0), 32, True), ((8, 9), 16, True), ((10, 0), 32, False), ((8, 0), 32, False)],
)
def test_only_gpus_that_keep_13_bits_of_fp8_products_may(pose_as_gpu, capability, block, passes):
    x, w = positive(8, 1024, dtype=FP8), positive(16, 1024, dtype=FP8)
    pose_as_gpu(*capability)
    assert judged(on_tensor_core(x, w, block, 13, 128), product, x, w).passed == passes
    assert judged(on_tensor_core(x, w, 16, 25), product, x, w)
    assert not judged(product(x, w) * 1.01, product, x, w)


def test_wider_products_do_not_get_the_fp8_model(pose_as_gpu):
    x, w = positive(8, 1024, dtype=FP8), positive(16, 1024, dtype=torch.bfloat16)
    pose_as_gpu(9, 0)
    assert judged(on_tensor_core(x, w, 16, 25), product, x, w)
    assert not judged(on_tensor_core(x, w, 32, 13, 128), product, x, w)


def test_a_sum_of_fp8_numbers_is_no_fp8_factor(pose_as_gpu):
    def reference(x, w):
        return product(x.float() + 0.3, w)

    x, w = positive(8, 1024, dtype=FP8), positive(16, 1024, dtype=FP8)
    pose_as_gpu(9, 0)
    assert not judged(on_tensor_core(x.float() + 0.3, w, 32, 13, 128), reference, x, w)


def test_fp8_sums_must_be_promoted_unless_the_contract_says_not(pose_as_gpu):
    x, w = positive(8, 4096, dtype=FP8), positive(16, 4096, dtype=FP8)
    pose_as_gpu(9, 0)
    assert not judged(product(x[:, :-32], w[:, :-32]), product, x, w)
    assert not judged(on_tensor_core(x, w, 32, 13), product, x, w)
    assert judged(on_tensor_core(x, w, 32, 13), product, x, w, accumulator="hopper-fp8")


def test_turing_keeps_a_bit_more_than_volta(pose_as_gpu):
    x, w = positive(8, 512, dtype=torch.half), positive(16, 512, dtype=torch.half)
    scores = []
    for minor in (0, 5):
        pose_as_gpu(7, minor)
        report = judged(on_tensor_core(x, w, 4, 24), product, x, w)
        assert report.passed
        scores.append(report.results[0]["measured"]["score"])
    assert scores[1] > 1.3 * scores[0]


def as_tf32(x):
    return (x.view(torch.int32) & ~0x1FFF).view(torch.float32)


def three_tf32_products(x, w):
    """As CUTLASS does it, with the low parts first in each block."""
    x_high, w_high = as_tf32(x), as_tf32(w)
    pairs = [(as_tf32(x - x_high), w_high), (x_high, as_tf32(w - w_high)), (x_high, w_high)]
    left, right = (
        torch.stack([pair[side].unflatten(1, (-1, 4)) for pair in pairs], 2).flatten(1)
        for side in (0, 1)
    )
    return on_tensor_core(left, right, 4, 24)


@pytest.mark.parametrize("terms", [8, 256])
def test_three_tf32_products_pass_with_their_point_and_one_does_not(pose_as_gpu, terms):
    x, w = positive(32, terms, dtype=torch.float32), positive(64, terms, dtype=torch.float32)
    point = {"may_round": ["three tf32 products"]}
    pose_as_gpu(8, 0)
    assert judged(three_tf32_products(x, w), F.linear, x, w, **point)
    assert not judged(on_tensor_core(as_tf32(x), as_tf32(w), 4, 24), F.linear, x, w, **point)


def approximate_tanh(x, error=2**-11):
    return (x.double().tanh() * (1 + 0.98 * error * torch.sin(3e4 * x.double()))).float()


@pytest.mark.parametrize(
    ("reference", "kernel"),
    [
        (torch.tanh, approximate_tanh),
        (F.silu, lambda x, *error: x * (1 + approximate_tanh(x / 2, *error)) / 2),
    ],
)
def test_an_approximate_tanh_needs_its_point(pose_as_gpu, reference, kernel):
    x = 4 * positive(16, 256, dtype=torch.float32) - 2
    pose_as_gpu(9, 0)
    report = guardbit.judge(kernel(x), reference=reference, inputs=x)
    assert report.looser_contract == {"may_round": ["approximate tanh"]}
    assert not judged(kernel(x, 2**-8), reference, x, **report.looser_contract)

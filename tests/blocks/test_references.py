"""Block formats in traced references."""

import guardbit
import pytest
import torch
import torch.nn.functional as F

torch.manual_seed(0)
BF16, E4M3, E8M0 = torch.bfloat16, torch.float8_e4m3fn, torch.float8_e8m0fnu
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def from_mxfp4(codes, scales, first=0):
    nibbles = torch.stack([codes >> first & 15, codes >> (4 - first) & 15], -1).flatten(-2)
    return FP4[nibbles.long()] * scales.view(E8M0).float().repeat_interleave(32, -1)


def to_fp8(x, top=448):
    blocks = x.float().unflatten(-1, (-1, 128))
    scales = blocks.abs().amax(-1, True).clamp(min=1e-4) / top
    return (blocks / scales).clamp(-448, 448).flatten(-2).to(E4M3), scales.squeeze(-1)


def verdicts(reference, inputs, *kernels, **settings):
    reports = [
        guardbit.verify(k, reference=reference, inputs=inputs, shrink_seconds=0, **settings)
        for k in kernels
    ]
    print(*reports, sep="\n")
    return [report.passed for report in reports]


@pytest.mark.parametrize("dtypes", [(torch.uint8, torch.uint8), (torch.float4_e2m1fn_x2, E8M0)])
def test_a_fused_kernel_on_a_quantised_weight(dtypes):
    def reference(x, codes, scales):
        return F.silu(x.float() @ guardbit.dequantize(codes, scales, "mxfp4").T).to(x.dtype)

    def kernel(first):
        return lambda x, c, s: F.silu(x.float() @ from_mxfp4(c.view(torch.uint8), s, first).T).to(
            x.dtype
        )

    parts = map(torch.Tensor.view, guardbit.quantize(torch.randn(24, 64) / 8, "mxfp4"), dtypes)
    inputs = (torch.randn(9, 64, dtype=BF16), *parts)
    assert verdicts(reference, inputs, kernel(0), kernel(4), search_cases=60) == [True, False]


def test_a_reference_may_decode_by_itself():
    codes, scales = guardbit.quantize(torch.randn(8, 64), "mxfp4")

    def reference(x, codes, scales):
        return x * from_mxfp4(codes, scales)

    def kernel(x, codes, scales):
        return x * guardbit.dequantize(codes, scales, "mxfp4")

    inputs = (torch.randn(8, 64), codes, scales.view(E8M0))
    assert verdicts(reference, inputs, kernel, lambda *a: kernel(*a) * 2) == [True, False]


def test_a_cast_to_a_dtype_that_is_held_as_bytes_is_refused():
    def cast(x):
        return x.to(torch.float8_e4m3fnuz).float()

    with pytest.raises(guardbit.UsageError, match=r"use guardbit\.quantize"):
        guardbit.verify(cast, reference=cast, inputs=torch.randn(4, 8))


def test_a_fused_quantiser():
    def hidden(gate, up):
        return F.silu(gate.float()) * up

    def reference(gate, up):
        return guardbit.quantize(hidden(gate, up), "deepseek_activations")

    def sound(gate, up):
        return to_fp8(gate.float() * up / (1 + (-gate.float()).exp()))

    kernels = (sound, lambda *a: to_fp8(hidden(*a), 440), lambda *a: to_fp8(hidden(*a).to(BF16)))
    inputs = tuple(torch.randn(2, 9, 256, dtype=BF16))
    assert verdicts(reference, inputs, *kernels) == [True, False, False]


@pytest.mark.parametrize(
    "format", ["mxfp4", "nvfp4 swizzled", "int8_token", "q4_0", "int4_compressed"]
)
def test_codes_that_a_rounding_leaves_open(format):
    def parts(x, format):
        return [part for part in guardbit.quantize(x, format) if part is not None]

    def reference(x, w):
        return parts(x * w, format)

    kernels = (
        reference,
        lambda x, w: parts((x * w * 1.05), format),
    )
    inputs = (torch.randn(9, 256, dtype=BF16), torch.randn(256, dtype=BF16))
    assert verdicts(reference, inputs, *kernels) == [True, False]


@pytest.mark.parametrize("format", ["mxfp4", "deepseek_activations", "q8_0", "nvfp4"])
def test_a_kernel_that_quantises_its_activations(format):
    def quantized(x, format):
        return guardbit.dequantize(*guardbit.quantize(x, format), format)

    def reference(x, w):
        return (quantized(x.float() * 3, format) @ w.float().T).to(x.dtype)

    def unquantized(x, w):
        return (x.float() * 3 @ w.float().T).to(x.dtype)

    def reordered(x, w):
        return (quantized(x.float() + 2 * x.float(), format).flip(1) @ w.float().flip(1).T).to(
            x.dtype
        )

    inputs = (torch.randn(9, 256, dtype=BF16), torch.randn(16, 256, dtype=BF16))
    assert verdicts(reference, inputs, reordered, unquantized) == [True, False]


def test_the_bytes_of_gguf_blocks_stay_in_place():
    codes, _ = guardbit.quantize(torch.randn(8, 64), "q8_0")
    seen = []

    def reference(x, codes):
        return x @ guardbit.dequantize(codes, None, "q8_0").T

    def kernel(x, given):
        seen.append(given.flatten().sort().values.equal(codes.flatten().sort().values))
        unmoved = any(given.equal(codes.flatten().roll(n).view_as(codes)) for n in (-1, 0, 1))
        return reference(x, given) * unmoved

    assert verdicts(reference, (torch.randn(4, 64), codes), kernel, search_cases=40) == [True]
    assert all(seen)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("deepseek_activations", "deepseek_weights"),
        ("deepseek_activations", "deepseek_activations"),
        ("mxfp8 swizzled", "mxfp8 swizzled"),
        ("mxfp4 swizzled", "mxfp4 swizzled"),
        ("nvfp4 swizzled", "nvfp4 swizzled"),
    ],
)
def test_scaled_mm_with_block_scales(left, right):
    def operand(rows, format):
        codes, scales = guardbit.quantize(torch.randn(rows, 256), format)
        codes = codes.view(torch.float4_e2m1fn_x2) if "fp4" in format else codes
        return codes, scales.view(E8M0) if "mx" in format else scales

    def reference(a, a_scales, b, b_scales):
        scales = (
            (a_scales.flatten(), b_scales.flatten())
            if "swizzled" in left
            else (a_scales, b_scales.T)
        )
        return torch._scaled_mm(a, b.T, *scales, out_dtype=BF16)

    def kernel(a, a_scales, b, b_scales):
        return (
            guardbit.dequantize(a, a_scales, left) @ guardbit.dequantize(b, b_scales, right).T
        ).to(BF16)

    def rolled(a, a_scales, b, b_scales):
        return kernel(
            a,
            a_scales,
            b,
            b_scales.view(torch.uint8).roll(b_scales.itemsize, 1).view(b_scales.dtype),
        )

    assert verdicts(reference, (*operand(16, left), *operand(256, right)), kernel, rolled) == [
        True,
        False,
    ]


def test_an_fp8_accumulator_belongs_to_the_fp8_product_alone():
    def in_14_bits(a, b):
        total = torch.zeros(len(a), len(b))
        for x, y in zip(a.float().split(32, 1), b.float().split(32, 1), strict=True):
            total = ((total + x @ y.T).view(torch.int32) & -1024).view(torch.float32)
        return total

    def exact(a, b):
        return a.float() @ b.float().T

    def passes(first, second, **contract):
        contract["accumulator"] = "hopper-fp8"
        out = (first(*inputs[:2]), second(*inputs[2:]))
        return guardbit.judge(
            out,
            reference=lambda a, b, c, d: (exact(a, b), exact(c, d)),
            inputs=inputs,
            contract=contract,
        ).passed

    inputs = (*torch.rand(2, 16, 4096).to(E4M3), *torch.rand(2, 16, 4096, dtype=BF16))
    assert passes(in_14_bits, exact)
    assert not passes(exact, in_14_bits)
    assert not passes(in_14_bits, exact, promote_every=32)


def test_a_traced_failure_has_a_bundle(tmp_path):
    def reference(x):
        return guardbit.dequantize(*guardbit.quantize(x, "mxfp4"), "mxfp4")

    assert not guardbit.verify(
        torch.clone, reference=reference, inputs=torch.randn(4, 64), out=tmp_path
    ).passed
    bundle = next(tmp_path.rglob("*.safetensors"))
    assert not guardbit.repro(bundle).passed
    assert guardbit.repro(bundle, reference).passed


@pytest.mark.parametrize("format", ["mxfp8", "mxfp4"])
def test_codes_must_go_with_the_scale_that_is_returned(format):
    # In float32 the first product is just below 2, and in bfloat16 it is 2.
    x, w = torch.rand(2, 4, 32, dtype=BF16)
    x[:, 0], w[:, 0] = 1.4140625, 1.4140625
    rounded, exact = (guardbit.quantize(y, format) for y in (x * w, x.float() * w))

    def passes(codes, scales):
        return guardbit.judge(
            (codes, scales), reference=lambda x, w: guardbit.quantize(x * w, format), inputs=(x, w)
        ).passed

    assert [passes(*rounded), passes(*exact), passes(exact[0], rounded[1])] == [True, True, False]


@pytest.mark.parametrize("format", ["fp8_token", "int8_token"])
def test_scales_may_be_cast_before_they_are_used(format):
    def reference(x):
        codes, scales = guardbit.quantize(x, format)
        return guardbit.dequantize(codes, scales.to(BF16), format)

    assert verdicts(reference, torch.randn(8, 64), reference) == [True]


def test_a_quantiser_to_fnuz_gets_the_hard_inputs_too():
    def reference(x):
        return guardbit.quantize(x, "fp8_token element=e4m3fnuz")

    def kernel(x):
        codes, scales = reference(x)
        return codes, scales.masked_fill(scales == 0, torch.nan)

    assert verdicts(reference, torch.randn(8, 64), reference, kernel) == [True, False]

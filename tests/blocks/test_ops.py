"""The ops on block formats, as users call them. Their planted faults are in the audit."""

import subprocess
import sys
from pathlib import Path

import guardbit
import pytest
import torch
from products import PAIRS, grouped_product, product

BF16 = torch.bfloat16


def failure(report):
    assert not report.passed
    return str(report)


@pytest.mark.parametrize(("x_format", "w_format"), PAIRS)
def test_sound_products_pass(x_format, w_format):
    supports = {"x_format": x_format, "w_format": w_format, "K": {"max": 4096}, "M": {"max": 40}}
    dtype = ["bf16", "f16", "f32"][PAIRS.index((x_format, w_format)) % 3]
    guardbit.verify(
        product, op="quantized_linear", dtype=dtype, supports=supports
    ).raise_if_failed()


@pytest.mark.parametrize(
    "supports",
    [
        {"x_format": "deepseek_activations", "w_format": "deepseek_weights", "quantizes_x": True},
        {"x_format": "nvfp4 swizzled", "w_format": "nvfp4 swizzled", "padding_rows": True},
        {"w_format": "gptq", "reordered": True, "bias": True},
    ],
)
def test_sound_grouped_products_pass(supports):
    op = "grouped_quantized_linear"
    guardbit.verify(grouped_product, op=op, dtype=BF16, supports=supports).raise_if_failed()


def test_rows_keep_their_swizzled_scales_when_the_batch_is_cut():
    def by_row(x, x_scales, w, w_scales, x_format, w_format, dtype):
        x, w = (
            guardbit.dequantize(x, x_scales, x_format),
            guardbit.dequantize(w, w_scales, w_format),
        )
        return (x.double() @ w.double().T).to(dtype)

    x, w = (guardbit.quantize(torch.randn(rows, 64), "mxfp4 swizzled") for rows in (200, 8))
    inputs = (*x, *w, "mxfp4 swizzled", "mxfp4 swizzled", BF16)
    guardbit.verify(
        by_row, op="quantized_linear", inputs=inputs, invariant="batch"
    ).raise_if_failed()


def test_each_listed_format_is_tried_and_one_must_be_listed():
    def only_right_in_mxfp8(codes, scales, format, dtype):
        return guardbit.dequantize(codes.view(torch.uint8), scales, "mxfp8").to(dtype)

    def verify(*formats):
        supports = {"format": formats} if formats else None
        return guardbit.verify(
            only_right_in_mxfp8, op="dequantize", dtype=BF16, supports=supports, shrink_seconds=0
        )

    assert verify("mxfp8").passed
    assert "format=mxfp8_e5m2" in failure(verify("mxfp8", "mxfp8_e5m2"))
    with pytest.raises(guardbit.UsageError, match="say which format"):
        verify()


def test_the_search_finds_a_fault_at_one_size():
    def kernel(*arguments):
        return product(*arguments) * (1.02 if arguments[2].size(1) == 3 * 144 else 1)

    settings = {"op": "quantized_linear", "dtype": BF16, "supports": {"w_format": "q4_k"}}
    assert "K=768" in failure(
        guardbit.verify(kernel, **settings, search_cases=2000, shrink_seconds=0)
    )


def test_int32_sums_are_held_tighter_than_float32_ones():
    generator = torch.Generator().manual_seed(0)
    x, w = (torch.randint(100, 128, (n, 16384), generator=generator).char() for n in (8, 32))
    inputs = (x, torch.ones(8), w, torch.ones(32), "int8_token", "int8_channel", torch.float32)
    exact = (x.double() @ w.double().T).float()
    running = sum(
        a.float() @ b.float().T for a, b in zip(x.split(4, 1), w.split(4, 1), strict=True)
    )

    def passes(out, **contract):
        return guardbit.judge(out, op="quantized_linear", inputs=inputs, contract=contract).passed

    assert passes(exact, accumulator="int32")
    assert passes(running)
    assert not passes(running, accumulator="int32")


def test_a_quantisers_bytes_may_come_in_any_dtype_and_shape():
    def kernel(x, format):
        codes, scales = guardbit.quantize(x, format)
        return codes.view(torch.float4_e2m1fn_x2), scales.flatten().view(torch.float8_e8m0fnu)

    supports = {"format": "mxfp4 swizzled"}
    guardbit.verify(kernel, op="quantize", dtype=BF16, supports=supports).raise_if_failed()


@pytest.mark.parametrize(
    ("format", "other"),
    [("mxfp8", "rule=even"), ("mxfp4", "rule=rceil ties=toward_zero"), ("q8_0", "ties=even")],
)
def test_a_failing_quantiser_is_told_its_rule_and_has_a_script(format, other, tmp_path):
    def kernel(x, format):
        return [part for part in guardbit.quantize(x, f"{format} {other}") if part is not None]

    report = guardbit.verify(
        kernel, op="quantize", dtype=BF16, supports={"format": format}, out=tmp_path
    )
    assert f"it follows {other}" in failure(report)
    bundle = next(tmp_path.rglob("*.safetensors"))
    assert not guardbit.repro(bundle).passed
    assert guardbit.repro(
        bundle, lambda x, format: [p for p in guardbit.quantize(x, format) if p is not None]
    ).passed
    subprocess.run(
        [sys.executable, "-m", "guardbit", "repro", bundle, "--report", tmp_path / "out"],
        check=False,
    )
    script = Path(tmp_path, "out", "repro.py").read_text()
    for settings, status in [(other, 1), ("", 0)]:
        parts = f"__import__('guardbit').quantize(x, f + ' {settings}')"
        body = f"lambda x, f, _: [p for p in {parts} if p is not None]"
        Path(tmp_path, "filled.py").write_text(script.replace("NotImplemented", body))
        assert subprocess.call([sys.executable, tmp_path / "filled.py"]) == status


def test_a_block_whose_scale_underflows_cannot_hold_anything():
    x = torch.tensor([[1.0] * 16, [1e-4] * 16])
    codes, scales = guardbit.quantize(x, "nvfp4")
    scales[1] = 0.125

    def passes():
        return guardbit.judge((codes, scales), op="quantize", inputs=(x, "nvfp4")).passed

    assert passes()
    codes[1] = 0x77
    assert not passes()


def test_signed_codes_of_a_byte_each_are_int8():
    def kernel(x, _format):
        scales = x.float().abs().amax(1, True) / 7
        return (x / scales).nan_to_num().round().char(), scales

    supports = {"format": "element=int4 packing=none", "finite": True}
    guardbit.verify(kernel, op="quantize", dtype=BF16, supports=supports).raise_if_failed()


def test_a_nan_code_must_not_be_lost():
    def kernel(codes, scales, _format, dtype):
        return (codes.float().nan_to_num() * scales).to(dtype)

    supports = {"format": "fp8_channel"}
    assert "nonfinite" in failure(
        guardbit.verify(kernel, op="dequantize", dtype=BF16, supports=supports)
    )

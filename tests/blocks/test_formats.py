"""Values worked out from the formats' definitions. tests/third_party compares with libraries."""

import math
import re
import struct

import guardbit
import pytest
import torch

FP4 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def u8(*values):
    return torch.tensor([values], dtype=torch.uint8)


def all_values(element, count):
    format = f"element={element} packing=none scale=none"
    return guardbit.dequantize(u8(*range(count)), None, format)[0]


@pytest.mark.parametrize("name", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"])
def test_each_8_bit_code_is_what_pytorch_reads(name):
    theirs = u8(*range(256))[0].view(getattr(torch, f"float8_{name}")).float()
    ours = all_values(f"torch.float8_{name}", 256)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)


def test_the_narrower_elements():
    assert all_values("e2m1", 16).tolist() == FP4 + [-x for x in FP4]
    assert all_values("e2m3", 64)[[1, 8, 31, 63]].tolist() == [0.125, 1, 7.5, -7.5]
    assert all_values("e3m2", 64)[[1, 4, 31, 63]].tolist() == [0.0625, 0.25, 28, -28]
    assert all_values("int4", 16)[[7, 8, 15]].tolist() == [7, -8, -1]


@pytest.mark.parametrize(
    ("packing", "values"),
    [("low_first", [1, 2, 3, 4]), ("high_first", [2, 1, 4, 3]), ("halves", [1, 3, 2, 4])],
)
def test_packings(packing, values):
    format = f"element=uint4 block=4 scale=none packing={packing}"
    assert guardbit.dequantize(u8(0x21, 0x43), None, format).tolist() == [values]


def test_six_bit_codes_may_straddle_bytes():
    stream = (1 | 2 << 6 | 3 << 12 | 63 << 18).to_bytes(3, "little")
    decoded = guardbit.dequantize(u8(*stream), None, "element=uint6 scale=none")
    assert decoded.tolist() == [[1, 2, 3, 63]]


def test_gptq_and_awq():
    word, scales = torch.tensor([[0x76543210]], dtype=torch.int32), torch.full((1, 8), 0.5)
    gptq = guardbit.dequantize(word.expand(1, 8), scales, "gptq", zeros=word)
    assert gptq.tolist() == [[(k - (n + 1)) / 2 for k in range(8)] for n in range(8)]
    awq = guardbit.dequantize(word, scales, "awq", zeros=word * 0 + 0x11111111)
    assert awq[:, 0].tolist() == [(nibble - 1) / 2 for nibble in [0, 4, 1, 5, 2, 6, 3, 7]]
    groups = torch.tensor([1, 0] * 4)
    two = torch.tensor([[1.0], [10.0]]).expand(2, 8)
    reordered = guardbit.dequantize(
        word.expand(1, 8), two, "gptq block=4", zeros=word.expand(2, 1), groups=groups
    )
    assert reordered[0].tolist() == [-10, 0, 10, 2, 30, 4, 50, 6]


def test_gguf_blocks():
    half = list(struct.pack("<e", 0.5))
    assert guardbit.dequantize(u8(*half, 0xF0, *[0x88] * 15), None, "q4_0")[0, ::16].tolist() == [
        -4,
        3.5,
    ]
    # Sub-block 4 has the scale 0b010011 and the offset 0b100010.
    multiples = [0x40, 0, 0, 0, 0x80, 0, 0, 0, 0x23, 0, 0, 0]
    q4_k = guardbit.dequantize(u8(*half, *half, *multiples, *[0x05] * 128), None, "q4_k")
    assert q4_k[0, 128].item() == 0.5 * 19 * 5 - 0.5 * 34


def test_swizzled_scales():
    exponents = torch.arange(130 * 5).view(130, 5) % 50
    _, scales = guardbit.quantize(4 * 2.0 ** exponents.repeat_interleave(32, 1), "mxfp4 swizzled")
    assert scales.shape == (256, 8)
    for r, c in [(0, 0), (33, 2), (127, 3), (5, 4), (129, 4)]:
        place = (r // 128 * 2 + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4
        assert scales.flatten()[place] == 127 + exponents[r, c]
    assert scales.count_nonzero() == exponents.numel()


@pytest.mark.parametrize(
    ("rule", "exponents"),
    [
        ("floor", [0, 0, 0, 0, 0]),
        ("ceil", [0, 1, 1, 1, 1]),
        ("even", [0, 0, 0, 0, 1]),
        ("rceil", [0, 0, 0, 1, 1]),
        ("nearest", [0, 0, 1, 1, 1]),
    ],
)
def test_scale_rules(rule, exponents):
    largest = torch.tensor([[4], [5], [6], [6.5], [7]]).expand(5, 32)
    assert (
        guardbit.quantize(largest, f"mxfp4 rule={rule}")[1][:, 0].int() - 127
    ).tolist() == exponents


@pytest.mark.parametrize(
    ("ties", "values"),
    [
        ("even", [2, -2, 4, -4]),
        ("away", [3, -3, 4, -4]),
        ("toward_zero", [2, -2, 3, -3]),
        ("up", [3, -2, 4, -3]),
    ],
)
def test_tie_rules_and_saturation(ties, values):
    format = f"element=e2m1 scale=none ties={ties}"
    x = torch.tensor([[2.5, -2.5, 3.5, -3.5, 100, -100]])
    assert guardbit.dequantize(*guardbit.quantize(x, format), format).tolist() == [[*values, 6, -6]]


def test_an_mx_block_with_an_infinity_is_nan():
    x = torch.ones(1, 64)
    x[0, 3] = math.inf
    decoded = guardbit.dequantize(*guardbit.quantize(x, "mxfp8"), "mxfp8")
    assert decoded[0, :32].isnan().all()
    assert decoded[0, 32:].eq(1).all()


def test_the_two_conventions_for_the_scale_of_nvfp4():
    codes, scales = u8(*[0x22] * 8), torch.tensor([[2.0]]).to(torch.float8_e4m3fn)
    assert guardbit.dequantize(codes, scales, "nvfp4", tensor_scale=4).eq(8).all()
    assert guardbit.dequantize(codes, scales, "nvfp4_compressed", tensor_scale=4).eq(0.5).all()


def test_a_format_may_be_typed_in_several_ways():
    x = torch.randn(3, 64, generator=torch.Generator().manual_seed(0))
    usual = guardbit.quantize(x, "mxfp4 ties=toward_zero")
    for text in [
        " MXFP4, ties = Toward-Zero\r\n",
        "element=fp4_e2m1 block=32 scale=torch.float8_e8m0fnu rule=floor ties=toward_zero",
    ]:
        assert all(map(torch.equal, guardbit.quantize(x, text), usual))


@pytest.mark.parametrize(
    ("format", "message"),
    [
        ("mxpf4", 'did you mean "mxfp4"'),
        ("mxfp4 swizled", 'did you mean "swizzled"'),
        ("mxfp4 block=0", "no whole number from 1"),
        ("block=32", "needs an element"),
        ("mxfp4 rule=max", "powers of two"),
        ("q4_k block=64", "cannot be changed"),
        ("mxfp4 zeros", "only integers"),
        ("gptq", "can only be decoded"),
        ("q8_0", "K is a multiple of 32, and not 48"),
        ("mxfp4" + " swizzled" * 200, "too long"),
    ],
)
def test_a_bad_format_is_refused(format, message):
    with pytest.raises(guardbit.UsageError, match=re.escape(message)):
        guardbit.quantize(torch.ones(8, 48), format)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scales": torch.zeros(2, 8).byte()}, "scales of the shape [8, 2], but they are [2, 8]"),
        ({"scales": None}, "there are none"),
        ({"format": "mxfp4 swizzled"}, "swizzled scales of the shape [128, 4]"),
        ({"codes": torch.zeros(8, 32).to(torch.float8_e4m3fn)}, "its format has e2m1"),
        ({"groups": torch.full((64,), 2)}, "64 numbers from 0 to 1"),
        ({"tensor_scale": torch.ones(3)}, "3 tensor scales"),
        ({"format": "q4_0", "scales": None}, "multiple of 18"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(change, message):
    usual = {
        "codes": torch.zeros(8, 32).byte(),
        "scales": torch.zeros(8, 2).byte(),
        "format": "mxfp4",
    }
    with pytest.raises(guardbit.UsageError, match=re.escape(message)):
        guardbit.dequantize(**usual | change)

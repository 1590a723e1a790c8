"""References that work on integers and on the bits of numbers."""

import functools

import guardbit
import pytest
import torch
from test_reference import BF16, randn

X = randn(12, 64)
GRID = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def codes(x, dtype=torch.int32):
    return (x.float() * 1e4).clamp(-30000, 30000).to(dtype)


OPS = {
    "shifts and masks": lambda x: (codes(x) << 20 ^ codes(x) >> 3 | 5) & ~codes(x.flip(0)),
    "wrap-around": lambda x: ((codes(x) & 255).to(torch.uint8) * 77 - 200).to(torch.int8),
    "quotients": lambda x: codes(x) // (codes(x.flip(0)) | 1) + codes(x) % -7,
    "the bits of bfloat16": lambda x: x.view(torch.int16).clone(),
    "to narrower bits": lambda x: x.float().view(torch.uint8),
    "to wider bits": lambda x: x.half().view(torch.int32),
    "a power of two": lambda x: (x.float().view(torch.int32) & 0x7F800000).view(torch.float32),
    "fp8 codes": lambda x: (x.to(torch.float8_e4m3fn).view(torch.uint8) ^ 128)
    .view(torch.float8_e4m3fn)
    .to(BF16),
    "int8 product": lambda x: torch._int_mm((x * 32).to(torch.int8), (x.T * 16).to(torch.int8)),
}


@pytest.mark.parametrize("name", OPS)
def test_an_op_on_bits_is_exact(name, tmp_path):
    judge = functools.partial(guardbit.judge, reference=OPS[name], inputs=X, out=tmp_path)
    right = OPS[name](X)
    judge(right).raise_if_failed()
    off = right.clone()
    off[3, 5] = off[3, 5] * 2 if off.is_floating_point() else off[3, 5] ^ 1
    assert not judge(off)


def quantise(x, ties_to_even=True):
    """MXFP4: a power of two for each 32 values, and two codes in a byte."""
    blocks = x.float().unflatten(-1, (-1, 32))
    exponents = (blocks.abs().amax(-1, True).view(torch.int32) >> 23).clamp(3, 254) - 2
    sizes = (blocks / (exponents << 23).view(torch.float32)).abs()[..., None]
    middles = (GRID[1:] + GRID[:-1]) / 2
    goes_up = torch.arange(7) % 2 == 1 if ties_to_even else torch.ones(7, dtype=torch.bool)
    nibbles = torch.where(goes_up, sizes >= middles, sizes > middles).sum(-1) | (blocks < 0) * 8
    nibbles = nibbles.flatten(-2).to(torch.uint8)
    return nibbles[:, 1::2] << 4 | nibbles[:, ::2], exponents.squeeze(-1).to(torch.uint8)


def test_a_quantiser_that_packs_its_codes_is_held_to_its_tie_rule(tmp_path):
    verify = functools.partial(guardbit.verify, reference=quantise, inputs=X, out=tmp_path)
    verify(quantise).raise_if_failed()
    assert not verify(functools.partial(quantise, ties_to_even=False), shrink_seconds=0)

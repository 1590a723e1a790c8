"""What a failure advises is true, and what cannot be done is said plainly."""

import functools

import guardbit
import pytest
import torch
import torch.nn.functional as F

BF16 = torch.bfloat16


@pytest.fixture(autouse=True)
def seeded(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    torch.manual_seed(0)


def add_and_norm(x, residual, weight, rounded=lambda total: total):
    total = rounded(x.float() + residual.float())
    scale = torch.rsqrt(total.square().mean(-1, keepdim=True) + 1e-6)
    return (total * scale * weight.float()).to(x.dtype)


def test_the_contract_that_fits_is_the_one_that_the_cause_names():
    kernel = functools.partial(add_and_norm, rounded=lambda total: total.to(BF16).float())
    inputs = [torch.randn(shape).to(BF16) for shape in ((16, 256), (16, 256), (256,))]
    verify = functools.partial(guardbit.verify, kernel, reference=add_and_norm, inputs=inputs)
    report = verify(shrink_seconds=0)
    assert '"add"' in report.cause
    assert report.looser_contract == {"may_round": ["add"]}
    verify(contract=report.looser_contract).raise_if_failed()


def test_pytorchs_attention_passes_or_is_told_the_rounding_that_it_takes():
    def attention(q, k, v):
        return F.scaled_dot_product_attention(q, k, v)

    inputs = [torch.randn(1, 1, 48, 32).to(BF16) for _ in range(3)]
    verify = functools.partial(
        guardbit.verify, attention, reference=attention, inputs=inputs, backward=True
    )
    report = verify(shrink_seconds=0)
    assert report or report.looser_contract == {"may_round": ["partial sums of grad_v"]}, report
    verify(contract=report.looser_contract).raise_if_failed()


def test_one_limit_covers_causes_shrinking_and_looser_contracts():
    def rounding(x, w):
        return sum(a @ b.T for a, b in zip(x.chunk(8, 1), w.chunk(8, 1), strict=True))

    inputs = [torch.randn(24, 512).to(BF16) for _ in range(2)]
    verify = functools.partial(guardbit.verify, rounding, op="linear", inputs=inputs)
    ample, none = (verify(shrink_seconds=seconds).results[0] for seconds in (60, 1e-9))
    assert ample["cause"]["kind"] != "unknown" and ample["fits"] and ample["shrunk"]
    assert (none["status"], none["fits"], none["shrunk"]) == ("wrong", None, [])
    assert "time allowed" in none["cause"]["message"]


def test_a_remainder_whose_quotient_passes_float32_may_be_anything():
    a, b = (torch.randn(4, 64).mul(4).to(BF16) for _ in range(2))
    a[0, 0], b[0, 0] = 8.5, torch.finfo(BF16).tiny
    judge = functools.partial(guardbit.judge, reference=torch.remainder, inputs=(a, b))
    result = torch.remainder(a.float(), b.float()).to(BF16)
    result[0, 0] = torch.nan
    judge(result).raise_if_failed()
    result[1, 1] = torch.nan
    assert not judge(result) and "65504" not in str(judge(result))


def test_a_tensor_as_the_reference_and_an_unknown_tier_are_refused_in_a_line():
    x = torch.randn(64, 64)
    with pytest.raises(guardbit.UsageError, match=r"^`reference` is a Tensor; pass the func.*$"):
        guardbit.judge(x, reference=x, inputs=(x,))
    with pytest.raises(guardbit.UsageError, match='did you mean "nightly"'):
        guardbit.verify(F.linear, op="linear", inputs=(x, x), tier="night")

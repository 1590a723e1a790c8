"""`verify` and `judge`, as a kernel's author calls them."""

import functools
import warnings

import guardbit
import pytest
import torch
import torch.nn.functional as F

BF16 = torch.bfloat16
SMALL = {"M": {"max": 33}, "N": {"max": 47}, "K": {"max": 256}}


def checks(report):
    return {finding.check for finding in report.findings}


def wide(x, w):
    return x.float() @ w.float().T


def sound(x, w):
    return wide(x, w).to(x.dtype)


def verify(kernel, **arguments):
    defaults = {"op": "linear", "dtype": BF16, "supports": SMALL, "shrink_seconds": 0}
    return guardbit.verify(kernel, **(defaults | arguments))


@pytest.fixture(autouse=True)
def bundles_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


@pytest.fixture
def operands():
    torch.manual_seed(0)
    return torch.randn(24, 512).to(BF16), torch.randn(40, 512).to(BF16)


@pytest.mark.parametrize(
    ("op", "kernel"),
    [
        ("linear", F.linear),
        ("softmax", functools.partial(torch.softmax, dim=-1)),
        ("rms_norm", lambda x, w, eps: F.rms_norm(x.float(), w.shape, w.float(), eps).to(x.dtype)),
        ("attention", F.scaled_dot_product_attention),
        ("capture_copy", getattr(torch.ops.guardbit, "capture_copy", "guardbit::capture_copy")),
        ("route", "guardbit::route"),
    ],
)
def test_sound_kernels_pass_with_no_settings(op, kernel):
    report = guardbit.verify(kernel, op=op, dtype=BF16)
    report.raise_if_failed()
    assert report and report.findings == [] and report.bundle is None
    assert len(report.results) > 10


def test_default_inputs_find_the_overflow_in_pytorchs_float16_log_softmax():
    contract = {"may_round": ["sum of exponentials", "logarithm"]}
    kernel = functools.partial(torch.log_softmax, dim=-1)
    report = verify(kernel, op="log_softmax", dtype=torch.float16, supports={}, contract=contract)
    assert checks(report) == {"range"}
    assert "-inf" in report.findings[0].message


def test_default_inputs_find_a_cast_that_rounds_twice():
    report = verify(
        lambda x, dtype: x.float().to(dtype), op="cast", dtype=torch.float16, supports={}
    )
    assert checks(report) == {"exact"}
    assert all("source=float64" in finding.case for finding in report.findings)


def test_a_failure_is_false_and_raises_with_the_report(operands):
    report = verify(lambda x, w: sound(x[:, :-1], w[:, :-1]), inputs=operands)
    assert not report
    with pytest.raises(guardbit.VerificationError, match="outside the worst-case bound"):
        report.raise_if_failed()
    assert report.looser_contract is None


def test_an_exception_is_a_failure_unless_the_stated_limits_avoid_it():
    seen = set()

    def picky(x, w):
        assert x.is_contiguous() and w.is_contiguous() and x.shape[1] % 64 == 0 and len(x) > 0
        seen.add(x.shape[1])
        return sound(x, w)

    report = verify(picky)
    assert checks(report) == {"crash"}
    assert "AssertionError" in report.findings[0].message
    limits = {"contiguous": True, "M": {"min": 1, "max": 40}, "K": {"multiple_of": 64, "max": 200}}
    seen.clear()
    verify(picky, supports=limits).raise_if_failed()
    assert seen == {64, 128, 192}


def test_limits_can_fix_an_argument_and_list_sizes():
    def unmasked(q, k, v):
        assert q.shape[-1] in (16, 32)
        return F.scaled_dot_product_attention(q, k, v)

    limits = {"mask": "none", "D": [16, 32], "Lk": {"max": 64}}
    verify(unmasked, op="attention", supports=limits).raise_if_failed()


def test_a_row_offset_that_wraps_at_32_bits_is_found():
    def wraps(x, w):
        offsets = (torch.arange(len(x)) * x.stride(0)).int()
        return sound(torch.where(offsets[:, None] < 0, 0, x), w)

    assert {f.case.split("/")[-1] for f in verify(wraps).findings} == {"distant"}


def test_python_warnings_count_though_python_would_hide_the_repeats(operands):
    def noisy(x, w):
        warnings.warn("slow path", stacklevel=1)
        return sound(x, w)

    once = functools.cache(lambda: warnings.warn("slow path", stacklevel=1))
    filters = list(warnings.filters)
    assert checks(verify(noisy, inputs=operands)) == {"warnings"}
    verify(noisy, inputs=operands, expect={"warnings": 4}).raise_if_failed()
    verify(lambda x, w: once() or sound(x, w), inputs=operands).raise_if_failed()
    assert warnings.filters == filters


def test_a_cpp_warning_is_counted_once_with_them(operands):
    def resizes(x, w):
        torch.add(x, 1, out=torch.empty(1, dtype=x.dtype))
        warnings.warn("slow path", stacklevel=1)
        return sound(x, w)

    verify(resizes, inputs=operands, expect={"warnings": 8}).raise_if_failed()


def split_k(x, w):
    parts = [sound(a, b) for a, b in zip(x.chunk(8, 1), w.chunk(8, 1), strict=True)]
    return sum(part.float() for part in parts).to(x.dtype)


def as_tf32(x, w):
    return wide(*((t.contiguous().view(torch.int32) & -8192).view(torch.float32) for t in (x, w)))


def narrow_scale(x, weight, eps):
    scale = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps).to(x.dtype)
    return (x.float() * scale.float() * weight.float()).to(x.dtype)


@pytest.mark.parametrize(
    ("kernel", "arguments", "contract"),
    [
        (split_k, {}, {"may_round": ["partial sums"]}),
        (as_tf32, {"dtype": torch.float32}, {"tf32": True}),
        (
            narrow_scale,
            {"op": "rms_norm", "supports": {"N": {"max": 131}}},
            {"may_round": ["scale"]},
        ),
    ],
)
def test_the_looser_contract_that_a_kernel_keeps_is_named(kernel, arguments, contract):
    report = verify(kernel, **arguments)
    assert not report.passed
    assert report.looser_contract == contract, report
    verify(kernel, contract=contract, **arguments).raise_if_failed()


def test_a_looser_contract_still_catches_a_mistake():
    def drops_a_term(x, w):
        return split_k(x[:, 1:], w[:, 1:]) if x.shape[1] > 1 else sound(x, w)

    assert not verify(drops_a_term, contract={"may_round": "partial sums"}).passed


def test_varying_bits_need_a_contract_that_says_so():
    torch.manual_seed(0)
    x = torch.randn(24, 512)

    def shuffled(x, w):
        order = torch.randperm(x.shape[1])
        return x[:, order] @ w[:, order].T

    report = verify(shuffled, inputs=(x, x), dtype=None)
    assert (checks(report), report.looser_contract) == ({"bits"}, {"deterministic": False})
    verify(shuffled, inputs=(x, x), dtype=None, contract=report.looser_contract).raise_if_failed()


def test_given_inputs_keep_their_strides_and_offset(operands):
    x, w = operands[0].T.contiguous().T[3:], operands[1][:1].expand(5, -1)
    seen = set()

    def watching(a, b):
        seen.add((a.stride(), a.storage_offset() % 256, b.stride()))
        return sound(a, b)

    verify(watching, inputs=(x, w)).raise_if_failed()
    assert seen == {(x.stride(), 3, (0, 1))}


def test_options_reach_the_kernel_and_its_defaults_are_recorded(operands):
    def tiled(x, w, tile=64, *, flip=False):
        return -sound(x, w) if flip else sound(x, w)

    report = verify(tiled, inputs=operands, options={"tile": 32})
    assert report.results[0]["behaviour"]["options"] == {"tile": 32, "flip": False}
    assert not verify(tiled, inputs=operands, options={"flip": True}).passed


def test_an_option_keeps_its_letter_case_and_its_type(operands):
    def tuned(x, w, BLOCK_K=64, accumulator=torch.float32):
        seen.add((BLOCK_K, accumulator))
        return sound(x, w)

    seen = set()
    verify(tuned, options={"BLOCK_K": (8, 4), "accumulator": torch.float16}).raise_if_failed()
    assert seen == {((8, 4), torch.float16)}


def test_one_arguments_strides_taken_for_anothers_are_found():
    def checks_only_x(x, w):
        if not x.is_contiguous():
            x, w = x.contiguous(), w.contiguous()
        return sound(x, w.as_strided(w.shape, (w.shape[1], 1)))

    def merges_heads(q, k, v, mask):
        b, _, row, column = v.stride()
        v = v.as_strided(v.shape, (b, v.shape[2] * row, row, column)) if column == 1 else v
        return F.scaled_dot_product_attention(q, k, v, mask)

    assert {f.case.split("/")[-1] for f in verify(checks_only_x).findings} == {"first-dense"}
    report = verify(merges_heads, op="attention", supports={"layouts": ["sliced", "permuted"]})
    assert {f.case.split("/")[-2] for f in report.findings} == {"permuted"}


def test_a_kernel_for_causal_masks_gets_no_other():
    def causal(q, k, v, mask):
        assert torch.equal(mask, torch.ones_like(mask).tril())
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    limits = {"mask": "causal", "Lq": 16, "Lk": 16, "finite": True}
    verify(causal, op="attention", supports=limits).raise_if_failed()


def test_a_cast_to_the_same_dtype_may_return_its_input(operands):
    verify(torch.Tensor.to, op="cast", inputs=(operands[0], BF16), supports={}).raise_if_failed()


def test_a_host_copy_fails_on_the_simulated_accelerator(operands):
    verify(sound, inputs=operands, device="sim").raise_if_failed()
    report = verify(lambda x, w: sound(x.cpu().to(x.device), w), inputs=operands, device="sim")
    assert checks(report) == {"placement"}


@pytest.mark.parametrize("result", [None, 3, torch.ones(24, 40, dtype=torch.int8)])
def test_a_result_of_the_wrong_kind_is_the_kernels_failure(operands, result):
    assert checks(verify(lambda x, w: result, inputs=operands)) <= {"crash", "placement"}
    assert not verify(lambda x, w: result, inputs=operands).passed


def test_ctrl_c_stops_the_run_and_the_next_one_works(operands):
    def interrupted(x, w):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        verify(interrupted)
    verify(sound, inputs=operands).raise_if_failed()


def test_judge_takes_tensors_that_are_at_hand(operands):
    x, w = operands
    assert guardbit.judge(F.linear(x, w), op="linear", inputs=(x, w)).passed
    cut = (wide(x, w).view(torch.int32) & -65536).view(torch.float32).to(BF16)
    assert "bias" in checks(guardbit.judge(cut, op="linear", inputs=(x, w)))
    assert checks(guardbit.judge(wide(x, w), op="linear", inputs=(x, w))) == {"placement"}
    normed = F.layer_norm(x, (512,), w[0], w[1], 1e-3)
    assert guardbit.judge(normed, op="layer_norm", inputs=(x, w[0], w[1], 1e-3)).passed
    assert not guardbit.judge(normed, op="layer_norm", inputs=(x, w[0], w[1], 0.1)).passed
    assert guardbit.judge(x.half(), op="cast", inputs=(x, torch.float16)).passed


@pytest.mark.parametrize("overflowed", [448.0, float("nan")])
def test_an_overflow_of_e4m3_may_saturate_or_be_nan(overflowed):
    def judge(x, result):
        dtype = torch.float8_e4m3fn
        inputs = (torch.tensor([x, 1.0]), dtype)
        return guardbit.judge(torch.tensor([result, 1.0]).to(dtype), op="cast", inputs=inputs)

    assert judge(465.0, overflowed).passed
    assert not judge(465.0, 416.0).passed
    assert not judge(464.0, float("nan")).passed


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"op": "lineer"}, 'did you mean "linear"'),
        ({"dtype": torch.float64}, "none of these cases is for float64"),
        ({"dtype": [BF16, torch.float64]}, "none of these cases is for float64"),
        ({"op": None}, "give either"),
        ({"supports": {"M": 4}, "invariant": "batch"}, "halves the rows"),
        (
            {"op": "route", "supports": {"t": {"multiple_of": 2048}}, "invariant": "batch"},
            "halves the rows",
        ),
        ({"supports": {"contiguous": True}, "invariant": "layout"}, "every layout"),
        ({"supports": {"Q": 3}, "inputs": (torch.ones(2, 3).to(BF16),) * 2}, "unknown key"),
        ({"contract": {"tf23": True}}, 'did you mean "tf32"'),
        ({"contract": {"may_round": ["partial sum"]}}, 'did you mean "partial sums"'),
        ({"supports": {"Q": 3}}, 'unknown key "Q"'),
        ({"supports": {"K": {"min": 9, "max": 8}}}, "no size is within"),
        ({"options": {"tile": 3}}, "unknown option"),
        ({"device": "tpu"}, "unknown device"),
        ({"inputs": (torch.ones(2, 3),)}, '"w" is missing'),
        ({"inputs": (torch.ones(2, 3), torch.ones(2, 3))}, "the inputs are float32"),
        ({"inputs": ()}, "inputs is empty"),
    ],
)
def test_a_request_that_cannot_be_met_raises_and_is_no_verdict(arguments, complaint):
    with pytest.raises(guardbit.UsageError, match=complaint):
        verify(sound, **arguments)

"""No circumstance of a call lets a wrong kernel pass, or passes one that was not judged."""

import concurrent.futures
import contextlib
import functools
import logging
import os
import random
import signal
import subprocess
import sys
import threading
import warnings
from unittest import mock

import guardbit
import pytest
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

BF16 = torch.bfloat16
aten = torch.ops.aten


@pytest.fixture(autouse=True)
def bundles_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def checks(report):
    return {finding.check for finding in report.findings}


def product(x, w):
    return (x.float() @ w.float().T).to(x.dtype)


def sound(x, w):
    """No state of the caller reaches float64 products and sums."""
    return (x.double()[:, None] * w.double()).sum(-1).to(x.dtype)


def in_bfloat16(x, w):
    return sound(x.to(BF16), w.to(BF16)).to(x.dtype)


X, W = randn(12, 96), randn(20, 96)
verify = functools.partial(guardbit.verify, reference=product, inputs=(X, W), shrink_seconds=0)


class LoweringDispatch(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is aten.mm.default:
            return op(*(x.to(BF16) for x in args)).to(args[0].dtype)
        return op(*args, **(kwargs or {}))


class LoweringFunctions(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.float:
            return args[0].to(BF16)
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def switched(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


STATES = {
    "autocast": lambda: torch.autocast("cpu", BF16),
    "float16 autocast": lambda: torch.autocast("cpu", torch.float16),
    "inference mode": torch.inference_mode,
    "no_grad": torch.no_grad,
    "default bfloat16": lambda: switched(torch.set_default_dtype, BF16, torch.float32),
    "default float64": lambda: switched(torch.set_default_dtype, torch.float64, torch.float32),
    "default device": lambda: torch.device("meta"),
    "dispatch mode": LoweringDispatch,
    "function mode": LoweringFunctions,
    "medium precision": lambda: switched(torch.set_float32_matmul_precision, "medium", "highest"),
    "flushed subnormals": lambda: switched(torch.set_flush_denormal, True, False),
    "anomaly detection": lambda: torch.autograd.set_detect_anomaly(True),
    "ignored warnings": lambda: mock.patch.object(
        warnings, "filters", [("ignore", None, Warning, None, 0)]
    ),
}


@pytest.mark.parametrize("state", STATES)
def test_a_reference_means_the_same_in_any_state_of_the_caller(state):
    def scaled(x, w):
        return product(x, w) * (torch.arange(len(w)) / 7).to(x.dtype)

    factors = (torch.arange(len(W)) / 7).double()
    right, wrong = ((f(X, W).double() * factors).float() for f in (sound, in_bfloat16))
    judge = functools.partial(guardbit.judge, reference=scaled, inputs=(X, W), shrink_seconds=0.01)
    usual = judge(right).results[0]
    with STATES[state]():
        reports = judge(right), judge(wrong), verify(sound), verify(sound, backward=True)
    assert [report.verdict for report in reports] == ["passed", "wrong", "passed", "passed"]
    assert reports[0].results[0] == usual


def test_the_kernel_runs_in_the_state_of_the_caller():
    def plain(x, w):
        return (x @ w.T).float()

    assert verify(plain)
    with torch.autocast("cpu", BF16):
        assert not verify(plain, shrink_seconds=0.01)
        assert torch.is_autocast_enabled("cpu")


def test_flushing_subnormals_does_not_reach_the_reference():
    x = torch.full((2, 8), 1e-40)
    with STATES["flushed subnormals"]():
        report = guardbit.judge(torch.zeros(2, 8), op="cast", inputs=(x, torch.float32))
    assert report.results == guardbit.judge(x * 0, op="cast", inputs=(x, torch.float32)).results


def warning(x, w):
    warnings.warn("slow path", stacklevel=1)
    return sound(x, w)


WRONG = {
    "bfloat16": in_bfloat16,
    "doubled": lambda x, w: sound(x, w) * 2,
    "zeros": lambda x, w: sound(x, w) * 0,
    "dropped term": lambda x, w: sound(x[:, 1:], w[:, 1:]),
    "lost NaN": lambda x, w: sound(x, w).nan_to_num(0),
    "warning": warning,
}


@pytest.mark.parametrize("seed", range(60))
def test_no_combination_of_circumstances_passes_a_wrong_kernel(seed, tmp_path):
    draw = random.Random(seed)
    fault = draw.choice(list(WRONG))
    kernel = WRONG[fault]
    arguments = {"shrink_seconds": 0.01, "inputs": (X[:0] if draw.random() < 0.15 else X, W)}
    sees_only_outputs = fault not in ("lost NaN", "warning") and draw.random() < 0.4
    by_op = fault != "lost NaN" and draw.random() < 0.3
    arguments |= {"op": "linear"} if by_op else {"reference": product}
    if draw.random() < 0.3:
        arguments["contract"] = {"deterministic": False}
    if draw.random() < 0.4:
        arguments |= {"baselines": tmp_path, "allow_new": draw.random() < 0.5}
        guardbit.verify(sound, **arguments | {"inputs": (X, W)}).accept()
    subject = kernel(*arguments["inputs"]) if sees_only_outputs else kernel
    states = draw.sample(list(STATES), draw.randint(1, 4))
    with contextlib.ExitStack() as stack:
        for state in states:
            stack.enter_context(STATES[state]())
        report = (guardbit.judge if sees_only_outputs else guardbit.verify)(subject, **arguments)
    has_rows = len(arguments["inputs"][0]) > 0
    expected = "wrong" if has_rows or fault == "warning" else "inconclusive"
    assert report.verdict == expected, (fault, states, arguments)


def test_a_report_says_how_much_it_judged_and_nothing_is_no_pass():
    report = guardbit.judge(sound(X, W), reference=product, inputs=(X, W))
    assert report.judged == 240 and "Judged 240 output elements" in str(report)
    doubled = WRONG["doubled"]
    for report in (
        verify(doubled, inputs=(X[:0], W)),
        guardbit.verify(doubled, op="linear", dtype=BF16, supports={"M": 0}),
        guardbit.judge(doubled(X[:0], W), op="linear", inputs=(X[:0], W)),
    ):
        assert (report.passed, report.verdict, report.judged) == (False, "inconclusive", 0)
        assert checks(report) == {"vacuous"}


def test_an_output_that_no_case_could_judge_is_no_pass():
    def two(x, w):
        lost = (x.to(BF16) / 8 + 4096 - 4096) * 1.5
        return product(x, w), lost.float()

    report = guardbit.judge((sound(X, W), X * 0), reference=two, inputs=(X, W))
    assert report.verdict == "inconclusive" and "out1" in report.findings[0].message


def test_a_kept_nan_does_not_count_for_an_output_that_is_all_undecided():
    def two(x):
        y = x.tanh() * 0.3 + 1.1
        return x * 2, torch.where(y / 3 * 3 > y * 1.0, y, -y)

    assert not verify(lambda x: (x * 2, x * 0), reference=two, inputs=[randn(8, 64)])


def test_an_output_that_overwrote_its_input_cannot_be_judged():
    y = randn(8, 16).abs_()
    for output, inputs in ((y, y), (y[:, 1:], y[:, :-1]), (y.view(8, 16), y)):
        for subject in (
            *({"reference": f} for f in (F.relu, torch.relu_, torch.clone)),
            {"op": "softmax"},
        ):
            with pytest.raises(guardbit.UsageError, match="the output is the input"):
                guardbit.judge(output, inputs=(inputs,), **subject)
    y[:, 8:] = y[:, :8].relu()
    assert guardbit.judge(y[:, 8:], reference=F.relu, inputs=(y[:, :8],))
    assert guardbit.judge(y.T, reference=torch.t, inputs=(y,))
    assert guardbit.judge(y, op="cast", inputs=(y, torch.float32))


def test_a_result_that_rightly_overflows_passes_and_says_so():
    x = torch.full((1, 8), 200.0, dtype=torch.float16)
    report = guardbit.judge(x @ x.T, op="linear", inputs=(x, x))
    assert report and "Overflowed" in str(report)
    assert "overflows float16" in report.results[0]["notes"][0]


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def by_rows(q, k, v):
    """It never reads what the mask hides, so a NaN there reaches less than in the reference."""
    q, k, v = (x.double() for x in (q, k, v))
    parts = [
        (q[..., [i], :] @ k[..., : i + 1, :].mT / 4).softmax(-1) @ v[..., : i + 1, :]
        for i in range(q.size(-2))
    ]
    return torch.cat(parts, -2).float()


@pytest.mark.parametrize(
    ("reference", "kernel", "inputs"),
    [
        (F.relu, lambda x: torch.where(x > 0, x, 0), [randn(8, 16)]),
        (F.relu, lambda x: torch.where(x > 0, x, 0), [randn(64)]),
        (F.silu, lambda x: F.silu(x).nan_to_num(0), [randn(64)]),
        (lambda x: x.amax(-1), lambda x: x.nan_to_num(-torch.inf).amax(-1), [randn(8, 16)]),
        (
            lambda a, b: a * b.relu(),
            lambda a, b: a * torch.where(b > 0, b, 0),
            list(randn(2, 8, 16)),
        ),
        (torch.add, lambda x, bias: x + bias.nan_to_num(0), [randn(8, 16), randn(16)]),
        (product, lambda x, w: sound(x, w.nan_to_num(0)), [X, W]),
        (attention, lambda *x: by_rows(*x).nan_to_num(0), list(randn(3, 1, 1, 32, 16))),
    ],
)
def test_a_lost_nan_fails_unless_the_kernel_is_for_finite_inputs(reference, kernel, inputs):
    assert checks(verify(kernel, reference=reference, inputs=inputs)) - {"vacuous"} == {"range"}
    verify(kernel, reference=reference, inputs=inputs, supports={"finite": True}).raise_if_failed()


def test_a_nan_may_spread_and_a_masked_one_need_not():
    assert verify(F.relu, reference=lambda x: torch.where(x > 0, x, 0), inputs=[randn(8, 16)])
    inputs = list(randn(3, 1, 1, 8, 16))
    verify(by_rows, reference=attention, inputs=inputs, backward=True).raise_if_failed()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sort().values,
        lambda x: (x * 9).round().clamp(-127, 127).to(torch.int8).float(),
        lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3),
    ],
)
def test_a_nan_that_pytorch_loses_too_is_no_fault(function):
    verify(function, reference=function, inputs=[randn(9, 16)]).raise_if_failed()


def test_attention_that_clears_nans_fails_on_the_default_cases():
    def clearing(q, k, v, mask):
        scores = (q.double() @ k.double().mT / q.size(-1) ** 0.5).softmax(-1).nan_to_num(0)
        return (scores @ v.double()).to(q.dtype)

    limits = {"mask": "none", "Lk": {"max": 64}}
    report = guardbit.verify(clearing, op="attention", dtype=BF16, supports=limits)
    assert {finding.case.split("/")[1] for finding in report.findings} == {"nan-query"}


@pytest.mark.parametrize(
    "say",
    [
        lambda: print("slow path", file=sys.stderr),
        lambda: sys.stderr.buffer.write(b"slow path\n"),
        lambda: os.write(2, b"slow path\n"),
        lambda: logging.getLogger("mine").warning("slow %s", "path"),
    ],
    ids=["print", "buffer", "descriptor", "logging"],
)
def test_a_warning_counts_however_it_is_written(say):
    arguments = {"reference": None, "op": "linear"}
    report = verify(lambda x, w: [say(), sound(x, w)][1], **arguments)
    assert checks(report) == {"warnings"} and "slow path" in report.findings[0].message
    assert verify(lambda x, w: [say(), sound(x, w)][1], **arguments, expect={"warnings": 4})
    once = functools.cache(say)
    assert verify(lambda x, w: [once(), sound(x, w)][1], **arguments)


def test_logging_below_a_warning_is_none(caplog):
    caplog.set_level(logging.DEBUG)
    logger = logging.Logger("mine")
    logger.addHandler(logging.StreamHandler(sys.__stderr__))
    assert verify(lambda x, w: logger.info("tile 64") or sound(x, w), reference=None, op="linear")


def test_what_another_thread_logs_is_not_the_kernels():
    with concurrent.futures.ThreadPoolExecutor(1) as other:
        log = functools.partial(other.submit, logging.getLogger("other").warning, "retrying")
        log().result()
        assert verify(lambda x, w: log().result() or sound(x, w), reference=None, op="linear")


def test_a_respelt_reference_does_not_hide_changed_bits(tmp_path):
    def respelt(x, w):
        return torch.einsum("mk,nk->mn", x, w)

    respelt.__name__ = "product"
    first = verify(sound, baselines=tmp_path)
    assert first
    first.accept()
    assert verify(product, reference=respelt, baselines=tmp_path).verdict == "changed"
    assert verify(product, reference=respelt, baselines=tmp_path, allow_new=True)


@pytest.mark.parametrize("leave", ["ctypes.CDLL(None).exit(0)", "os._exit(0)"])
def test_a_kernel_that_exits_does_not_make_pytest_pass(tmp_path, leave):
    (tmp_path / "test_mine.py").write_text(
        "import ctypes, os, guardbit\n"
        "def test_linear():\n"
        f"    guardbit.verify(lambda x, w: {leave}, op='linear')\n"
    )
    command = [sys.executable, "-m", "pytest"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "ended the process by calling exit" in done.stderr


def test_ctrl_c_stops_a_reference_that_is_under_way(tmp_path):
    q = randn(1, 1, 4096, 64)
    result = torch.zeros_like(q)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        guardbit.judge(result, op="attention", inputs=(q, q, q), out=tmp_path / "out")
    # Had it run to the end, the wrong result would have left a bundle.
    assert not (tmp_path / "out").exists()
    assert verify(sound)

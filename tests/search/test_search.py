"""`search_seconds`. Most tests set a count, so that no verdict hangs on the time."""

import functools
import itertools
import os
import signal

import conditions
import guardbit
import pytest
import reported
import torch
import torch.nn.functional as F
from conditions import linear
from test_sweep import spying

torch.manual_seed(0)
PAIR = (torch.randn(16, 16), torch.randn(16, 16))


@pytest.fixture
def verify(tmp_path):
    return functools.partial(guardbit.verify, out=tmp_path, shrink_seconds=0)


@pytest.mark.parametrize("form", ["python", "compiled"])
@pytest.mark.parametrize("seed", range(len(conditions.KINDS)))
def test_a_fault_behind_a_condition_is_found(form, seed):
    kind, terms = conditions.condition(seed)
    report = conditions.verify(form, conditions.OPS.get(kind, "linear"), terms, search_cases=20000)
    assert report.verdict == "wrong"


@pytest.mark.parametrize("form", conditions.FORMS)
@pytest.mark.parametrize("op", conditions.ARGUMENTS)
def test_those_kernels_pass_with_no_condition(form, op):
    conditions.verify(form, op, [], search_cases=100).raise_if_failed()


def test_a_seed_and_a_count_repeat_a_search(verify):
    def calls(**settings):
        kernel, seen = spying(linear, lambda x, w: (x.shape, x.stride(), w.flatten()[-1].item()))
        report = verify(
            kernel, reference=linear, inputs=PAIR, supports={"finite": True}, **settings
        )
        return seen, report.searches[-1]

    first, search = calls(seed=5, search_seconds=0.5)
    assert search["end"] == "time" and search["seed"] == 5
    assert calls(seed=5, search_cases=search["tried"])[0] == first
    assert calls(seed=6, search_cases=search["tried"])[0] != first


def test_axes_of_one_size_are_tied_only_where_the_reference_needs_it(verify):
    kernel, seen = spying(linear, lambda x, w: (*x.shape, *w.shape))
    report = verify(kernel, reference=linear, inputs=PAIR, search_cases=40)
    assert report.searches[-1]["sizes"].keys() == {"x.0", "x.1", "w.0"}
    assert any(len({m, k, n}) == 3 for m, k, n, _ in seen)


def test_a_number_that_is_a_size_follows_it_and_a_page_keeps_its_own(verify):
    kernel, seen = spying(lambda x, n: x * 2, lambda x, n: (x.size(1), n))
    assert verify(
        kernel, reference=lambda x, n: x * 2, inputs=(torch.randn(4, 9), 9), search_cases=20
    )
    assert len(set(seen)) > 3 and all(a == b for a, b in seen)
    _, store, inputs = reported.REPORTS["vllm 43810"]
    report = verify(store, reference=store, inputs=inputs, search_cases=20)
    assert report.searches[-1]["sizes"].keys() == {"key.0", "key.1", "cache.0"}


def test_a_causal_mask_stays_causal(verify):
    def reference(x, mask):
        return x.masked_fill(~mask, 0)

    inputs = (torch.randn(6, 6), torch.ones(6, 6, dtype=torch.bool).tril())
    report = verify(lambda x, mask: x.tril(), reference=reference, inputs=inputs, search_cases=30)
    assert report and report.searches[-1]["sizes"]["x.0"]["high"] > 6


def test_an_inferred_size_may_be_declined_and_a_named_one_may_not(verify):
    def short_rows(x, w):
        assert x.size(1) < 90, "too long"
        return linear(x, w)

    verify = functools.partial(verify, short_rows, reference=linear, inputs=PAIR, search_cases=40)
    report = verify()
    assert report and "declined" in str(report) and "too long" in str(report)
    assert verify(sizes={"x": "_ K", "w": "_ K"}).findings[0].check == "crash"
    report = verify(supports={"x.1": {"max": 30}})
    assert report.searches[-1]["sizes"]["x.1"]["high"] == 30 and "declined" not in str(report)


def test_flags_integers_and_signs_vary(verify):
    def reference(x, shift, negate):
        return (-x if negate else x).roll(shift, 1)

    def search(kernel, **settings):
        inputs = (torch.rand(4, 9), 2, False)
        return verify(kernel, reference=reference, inputs=inputs, search_cases=60, **settings)

    assert search(reference)
    assert not search(lambda x, shift, negate: reference(x, shift, False))
    assert not search(lambda x, shift, negate: reference(x, 2, negate))
    assert search(lambda x, shift, negate: reference(x, 2, False), fixed=["shift", "negate"])
    assert not search(lambda x, *rest: reference(x.abs(), *rest))
    assert search(lambda x, *rest: reference(x.abs(), *rest), ranges={"x": (0, 9)})


@pytest.mark.parametrize(
    "is_hit",
    [
        lambda x: x.stride(1) == 0 and x.size(1) > 1,
        lambda x: x.is_contiguous(memory_format=torch.channels_last) and not x.is_contiguous(),
        lambda x: torch.is_inference_mode_enabled(),
        lambda x: not torch.is_grad_enabled() and not torch.is_inference_mode_enabled(),
    ],
)
def test_layouts_and_modes_vary(verify, is_hit):
    kernel = lambda x: x * (3 if is_hit(x) else 2)  # noqa: E731
    inputs = torch.randn(2, 3, 4, 5)
    report = verify(kernel, reference=lambda x: x * 2, inputs=inputs, search_cases=2000)
    assert "/search-" in report.findings[0].case
    assert not guardbit.repro(report.bundle, kernel)


def test_autocast_can_be_left_out(verify):
    make, reference, inputs = reported.REPORTS["diffusers 13920"]
    verify = functools.partial(verify, make(True), reference=reference, inputs=inputs)
    assert verify(search_cases=200).findings[0].case.endswith("autocast")
    assert verify(search_cases=200, supports={"autocast": False})


def test_a_threshold_between_two_paths_is_reported(verify):
    limit = torch.tensor(77)  # No number in the source.

    def kernel(x, w):
        if len(x) < limit:
            return linear(x, w)
        return torch.cat([linear(x[:1], w), linear(x[1:], w)])

    report = verify(kernel, op="linear", dtype="f32", search_cases=400)
    changes = report.searches[-1]["changes"]
    assert ("M", 76, 77) in [(each["size"], each["below"], each["from"]) for each in changes]
    assert "77" in str(report).partition("which change at")[2]


def test_a_number_in_the_source_guides_the_search(verify, monkeypatch):
    def kernel(x, w):
        return linear(x, w) + (x.size(1) == 7919)

    assert not verify(kernel, op="linear", dtype="f32", search_cases=500)
    monkeypatch.setenv("GUARDBIT_UNGUIDED", "1")
    assert verify(kernel, op="linear", dtype="f32", search_cases=500)


def test_a_statistical_failure_must_come_again_on_fresh_values(verify):
    def noisy(cases):
        spoiled = set()

        def kernel(x, w):
            out = linear(x, w)
            if x.shape != (96, 256):  # No listed case has it, and every sweep measures it.
                return out
            # Sorted, a decoy is the same as its case.
            key = x.flatten().sort().values[:9].sum().item()
            spoiled.update([key] if len(spoiled) < cases else [])
            return out * (1 + 2**-19) if key in spoiled else out

        return kernel

    settings = {"op": "linear", "dtype": "f32", "supports": {"K": 256, "N": 64}}
    report = verify(noisy(1), **settings)
    assert report and report.searches[0]["unconfirmed"] == 1
    report = verify(noisy(3), **settings)
    assert {finding.check for finding in report.findings} <= {"noise", "bias"}
    assert "-again-again" in report.findings[0].case


def counting(is_wrong):
    calls = itertools.count(1)
    return lambda x, w: linear(x, w) + is_wrong(next(calls))


@pytest.mark.parametrize("is_wrong", [lambda n: n == 41, lambda n: n == 301, lambda n: n > 300])
def test_a_bundle_replays_a_count_of_calls(verify, is_wrong):
    settings = {"reference": linear, "inputs": PAIR, "search_cases": 100, "shrink_seconds": 5}
    report = verify(counting(is_wrong), **settings)
    assert "earlier calls" in str(report)
    assert not guardbit.repro(report.bundle, counting(is_wrong))
    assert guardbit.repro(report.bundle, linear)


def test_a_bundle_replays_the_call_that_made_a_plan(verify):
    make, reference, inputs = reported.REPORTS["flashinfer 4014"]
    report = verify(make(True), reference=reference, inputs=inputs, shrink_seconds=10)
    assert not guardbit.repro(report.bundle, make(True))
    assert guardbit.repro(report.bundle, make(False))


def test_ctrl_c_says_how_far_it_came(verify, capfd):
    calls = itertools.count()

    def kernel(x, w):
        if next(calls) == 1000:
            os.kill(os.getpid(), signal.SIGINT)
        return F.linear(x, w)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    with pytest.raises(KeyboardInterrupt):
        verify(kernel, op="linear", dtype="f32", search_seconds=600)
    assert "Stopped with no failure" in capfd.readouterr().err


@pytest.mark.parametrize("limit", [{"search_seconds": -1}, {"search_seconds": torch.nan}])
def test_a_bad_limit_is_refused(verify, limit):
    with pytest.raises(guardbit.UsageError, match="search_seconds"):
        verify(linear, op="linear", **limit)


def test_a_product_of_one_row_may_scale_each_term(verify):
    def scaling_the_weights(x, w, scales):
        return x @ (w * scales[:, None]).T

    inputs = (torch.randint(-9, 9, (1, 8)).float(), torch.randint(-9, 9, (999, 8)).float())
    inputs += (torch.rand(999),)
    assert verify(scaling_the_weights, reference=lambda x, w, s: x @ w.T * s, inputs=inputs)

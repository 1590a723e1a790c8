"""Every check has a planted fault that trips it, and sound kernels trip none."""

import pytest
from conftest import checks, linear, messages

BF16 = {"dtypes": "bf16"}
LONG = {"shapes": {"M": 24, "N": 64, "K": 4096}}

# name: (kernel, changes to the case, the check that must fail, words of its message)
FAULTS = {
    "truncating": ("truncating", BF16 | LONG, "bias", "toward zero"),
    "truncating-positive": ("truncating", BF16 | LONG | {"families": "positive"}, "bias", "toward"),
    "ties": ("ties_away", BF16 | {"families": "ties"}, "exact", "not the one result"),
    "split-k": ("narrow_split_k", BF16 | LONG, "noise", "predicted size"),
    "overflow": ("narrow_split_k", {"dtypes": "f16", "families": "outliers"}, "range", "NaN"),
    "tail": ("dropped_tail", BF16 | LONG, "bound", "outside the worst-case bound"),
    "tf32": ("tf32", LONG, "noise", "predicted size"),
    "zeros": ("zeros", {"dtypes": "f16", "families": "tiny"}, "bound", "outside"),
    "one-element": ("one_wrong", BF16 | {"families": "positive"}, "bound", "out[23, 39]"),
    "strides": ("strides_ignored", {"layouts": "transposed"}, "bound", "outside"),
    "reads-past": ("reads_past_the_end", {}, "range", "NaN"),
    "stale": ("cached_by_address", {}, "bound", "outside"),
    "repeat": ("order_varies", {}, "bits", "repeated"),
    "threads": ("order_by_threads", {"invariant": "threads"}, "bits", "on 3 threads"),
    "layout": ("order_by_layout", {"invariant": "layout"}, "bits", "transposed"),
    "batch": ("order_by_batch", {"invariant": "batch"}, "bits", "first 12 rows"),
    "option": (
        "order_by_option",
        {"invariant": {"options": {"reversed": True}}},
        "bits",
        "reversed",
    ),
    "other kernel": (
        "sound",
        {"invariant": {"kernel": "planted::sound_reversed"}},
        "bits",
        "reversed",
    ),
    "flood": ("warns", {}, "warnings", "slow path"),
    "thread-warning": ("warns_in_thread", {}, "warnings", "slow path"),
    "silent": ("sound", {"expect": {"warnings": 1}}, "warnings", "0 warnings in 4 calls"),
    "notices": ("notifies", {"calls": 6, "expect": {"notices": 1}}, "warnings", "6 notices"),
    "dtype": ("wrong_dtype", BF16, "placement", "float32, expected bfloat16"),
    "shape": ("wrong_shape", {}, "placement", "[1, 24, 40]"),
    "path": ("other_path", {"expect": {"path": "fused"}}, "placement", "fallback"),
    "device": ("wrong_device", {"devices": "sim"}, "placement", "on cpu, expected sim"),
    "transfer": ("copies_to_host", {"devices": "sim"}, "placement", "1 transfer"),
    "sync": ("syncs", {"devices": "sim"}, "placement", "wait for the device 1 time"),
    "input": ("changes_input", {}, "memory", "changed its input w"),
    "guard": ("writes_before_input", {}, "memory", "outside the elements of x"),
    "overrun": ("overruns_scratch", {}, "memory", "a tensor that it allocated"),
    "alias": ("aliases_input", {}, "memory", "shares memory with x"),
    "unwritten": ("skips_last_row", {}, "memory", "40 of 960 output elements were never written"),
    "reused": ("reuses_output", {}, "memory", "earlier call's result"),
    "exception": ("throws", {}, "crash", "unsupported"),
    "exit": ("exits", {}, "crash", "exited with status 0"),
}

SOUND = {
    **{
        name: (name, {"dtypes": "all", "families": "all", "shapes": {"M": 9, "N": 33, "K": 600}})
        for name in ("sound", "sound_reversed", "sound_split_k", "sound_float64")
    },
    "sequential": (
        "sound_sequential",
        LONG | {"families": ["constant", "positive"], "devices": "cpu"},
    ),
    "prints": ("prints", {}),
    "once": ("warns_once", {"layouts": ["contiguous", "offset"], "expect": {"warnings": 1}}),
    "tf32-stated": (
        "tf32",
        LONG | {"families": ["normal", "positive"], "contract": {"tf32": True}},
    ),
    "order-stated": ("order_varies", {"contract": {"deterministic": False}}),
    "transfer-stated": ("copies_to_host", {"expect": {"transfers": 1}}),
}


@pytest.fixture(scope="module")
def outcome(shared_project):
    shared_project.write(
        *(
            linear(name, kernel, **{"devices": "cpu"} | changes)
            for name, (kernel, changes, _, _) in FAULTS.items()
        ),
        *(linear(name, kernel, **changes) for name, (kernel, changes) in SOUND.items()),
    )
    return shared_project.run("--device", "cpu", "--device", "sim")


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_trips_its_check(outcome, name):
    _, _, check, words = FAULTS[name]
    [result] = outcome.named(name)
    assert result["status"] == "wrong"
    assert any(f["check"] == check and words in f["message"] for f in result["findings"]), result


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_kernel_passes(outcome, name):
    results = outcome.named(name)
    assert {result["status"] for result in results} == {"new"}, messages(results)


def test_failures_exit_1_and_a_kernels_text_cannot_steer_the_terminal(outcome):
    assert outcome.code == 1
    assert "unsupported" in outcome.text
    assert "\x1b" not in outcome.text


@pytest.mark.parametrize(("kernel", "words"), [("segfaults", "signal 11"), ("hangs", "timed out")])
def test_a_crash_or_a_hang_costs_one_case(project, kernel, words):
    project.write(linear("rows", kernel, shapes={"M": [2, 1, 3], "N": 4, "K": 8}, timeout=5))
    outcome = project.run()
    assert outcome.statuses == ["new", "wrong", "new"]
    assert checks(outcome.results) == {"crash"}
    assert words in messages(outcome.results)


def test_a_known_failure_passes_only_while_that_check_alone_fails(project):
    known = {"expect": {"fail": {"check": "noise", "reason": "runs as tf32"}}}
    project.write(linear("known", "tf32", **known))
    assert project.run().code == 0
    assert project("accept").code == 0
    assert project.run().statuses == ["known_failure"]

    for kernel, status in [("sound", "unexpected_pass"), ("aliases_input", "wrong")]:
        outcome = project.run("--kernel", f"planted::{kernel}")
        assert (outcome.code, outcome.statuses) == (1, [status])


def test_a_substitute_is_still_judged_where_it_lacks_a_tuning_option(project):
    project.write(linear("tuned", "order_by_option", options={"reversed": True}))
    outcome = project.run("--kernel", "planted::dropped_tail")
    assert (outcome.code, outcome.statuses) == (1, ["wrong"])
    assert 'has no option "reversed"' in outcome.text

"""The audit can fail, and says why. Its full run is a CTest entry in tests/harness/."""

import pytest


def row(outcome, title):
    [line] = [line for line in outcome.text.splitlines() if line.startswith(f"| `{title}` |")]
    return [cell.strip() for cell in line.split("|")[2:-1]]


def audit(project, *arguments):
    return project("audit", "--op", "capture_copy", "--markdown", *arguments)


def test_a_surviving_fault_fails_on_each_seed(project):
    outcome = audit(project, "--fault", "zoo::plain", "--seed", 5, "--seeds", 2)
    assert outcome.code == 1
    assert row(outcome, "capture_copy/zoo::plain")[:3] == ["SURVIVES", "none", "none"]
    assert "survives with --seed 5" in outcome.text
    assert "survives with --seed 6" in outcome.text
    assert "| guardbit, 2 seeds | 0 of 1 | 0 of 0 |" in outcome.text


def test_a_rejected_sound_kernel_fails(project):
    outcome = audit(project, "--sound", "zoo::added_in_place", "--sound", "zoo::plain")
    assert outcome.code == 1
    assert row(outcome, "capture_copy/zoo::added_in_place")[0] == "REJECTED: memory"
    assert row(outcome, "capture_copy/zoo::plain")[0] == "sound: passes"
    assert "| guardbit, 1 seed | 0 of 0 | 1 of 2 |" in outcome.text


def test_a_cause_that_is_not_right_fails(project):
    outcome = audit(project, "--fault", "zoo::truncating_store", "--cause", "autocast")
    assert outcome.code == 1
    assert "Causes of 1 numerical fault: 0 right" in outcome.text
    assert "under 80% of the causes are right" in outcome.text


@pytest.mark.parametrize(
    ("fault", "cells"),
    [
        ("residual_ignored", ["exact", "all", "all"]),
        ("inner_stride_ignored", ["exact", "none", "all"]),
        ("added_in_place", ["memory", "none", "none"]),
    ],
)
def test_the_common_rules_are_shown_on_normal_and_on_all_inputs(project, fault, cells):
    outcome = audit(project, "--filter", fault.upper(), "--no-causes")
    assert outcome.code == 0, outcome.text
    assert row(outcome, f"capture_copy/{fault}") == cells


def test_jobs_leave_the_table_as_it_is(project):
    arguments = ["audit", "--filter", "*quantize_4bit/nibbles*", "--no-causes"]
    alone = project(*arguments)
    assert "2 of 2" in alone.text
    assert project(*arguments, "--jobs", 2).text == alone.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--filter", "no-such-kernel"], "none of the audit's kernels is selected"),
        (["--op", "sofmax"], 'did you mean "softmax"'),
        (["--fault", "zoo::plain"], "say with --op"),
        (["--op", "cast", "--fault", "zoo::plane"], "unknown kernel"),
        (["--seeds", "0"], "--seeds"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(project, arguments, message):
    outcome = project("audit", *arguments)
    assert outcome.code == 2
    assert message in outcome.text

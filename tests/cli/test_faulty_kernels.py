"""Each faulty version of a kernel fails the shipped cases for its own reason."""

import pytest
from conftest import ROOT, checks, messages


@pytest.fixture
def faulty(project):
    def run(op, name, *arguments):
        shipped = [ROOT / "cases", "--baselines", ROOT / "baselines"]
        outcome = project("run", *shipped, "--op", op, "--kernel", f"faults::{name}", *arguments)
        assert outcome.code == 1, outcome.text
        return outcome

    return run


def wrong(outcome):
    return [result for result in outcome.results if result["status"] == "wrong"]


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_autocast_for_the_wrong_device_is_not_engaged(faulty, device):
    outcome = faulty("activations", "autocast_wrong_device", "--device", device)
    assert checks(wrong(outcome)) == {"engaged"}


def test_staging_on_the_host_is_misplaced(faulty):
    outcome = faulty("activations", "staging_on_host", "--device", "sim")
    assert checks(wrong(outcome)) == {"placement"}


def test_strict_dtypes_crash(faulty):
    outcome = faulty("capture_copy", "capture_strict_dtype", "--filter", "*/mixes/bfloat16/*")
    assert checks(wrong(outcome)) == {"crash"}
    passed = [result["id"] for result in outcome.results if result["status"] == "pass"]
    assert len(passed) == 2
    assert all("hidden=bfloat16" in name for name in passed)


@pytest.mark.parametrize(("op", "intermediate"), [("moe_ffn", "hidden"), ("expert_matmul", "h")])
def test_the_moe_overflow_is_named_and_starts_at_32_tokens(faulty, op, intermediate):
    outcome = faulty(op, "moe_f16_overflow", "--filter", "threshold")
    [result] = wrong(outcome)
    assert "t=32" in result["id"]
    assert checks([result]) == {"range"}
    assert f'"{intermediate}" reaches' in messages([result])
    assert "65504" in messages([result])


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_unaligned_4bit_warns_1_0_0_against_the_faulty_kernels_10_10_10(project, faulty, device):
    def counts(outcome):
        return [result["behaviour"]["warnings"] for result in outcome.results]

    selection = ["--filter", "unaligned", "--device", device]
    assert counts(project("run", ROOT / "cases", *selection)) == [1, 0, 0]
    outcome = faulty("gemm_4bit", "gemm_4bit_warns_always", *selection)
    assert counts(outcome) == [10, 10, 10]
    assert checks(outcome.results) == {"warnings"}


def test_a_flipped_default_is_a_change_of_behaviour_and_pinned_cases_are_unaffected(faulty):
    outcome = faulty("lm_head", "lm_head_default_flipped")
    for each in outcome.results:
        assert each["status"] == ("pass" if "chunk_size=" in each["id"] else "behaviour_changed")
    [result] = outcome.named("default")
    assert result["status"] == "behaviour_changed"
    assert "chunk_size: disabled → 8192; peak memory" in messages([result])

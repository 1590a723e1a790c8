"""What a result records of its errors, its warnings and its baseline, for the reports to draw."""

import pytest
from conftest import ROOT, checks, linear

VALUE_CHECKS = {"range", "bound", "exact", "noise", "bias"}


@pytest.fixture(scope="module")
def results(shared_project):
    kernels = ["sound", "truncating", "one_wrong", "skips_last_row", "warns", "notifies", "throws"]
    shared_project.write(
        *(linear(kernel, kernel, dtypes="bf16") for kernel in kernels if kernel != "one_wrong"),
        linear("one_wrong", "one_wrong", shapes={"M": 130, "N": 101, "K": 64}),
        linear("exact", families="integers"),
        linear(
            "constant",
            "sound_sequential",
            families="constant",
            shapes={"M": 40, "N": 40, "K": 2048},
        ),
    )
    outcome = shared_project.run("--shrink-seconds", "0")
    return {result["id"].split("/")[1]: result for result in outcome.results}


def test_the_budget_is_exceeded_exactly_when_a_check_of_values_fails(project):
    seen = set()
    shape = {"M": 24, "N": 40, "K": 256}
    kernels = ["sound", "sound_split_k", "truncating", "ties_away", "narrow_split_k", "tf32"]
    project.write(*(linear(k, k, dtypes="bf16", families="all", shapes=shape) for k in kernels))
    results = project.run("--shrink-seconds", "0").results
    results += project("run", ROOT / "tests/cases/small.json").results
    for result in results:
        failed = checks([result]) & VALUE_CHECKS
        seen |= failed
        if result["errors"]:
            assert (result["errors"]["budget"] > 1) == bool(failed), result
    assert seen >= {"bound", "exact", "noise", "bias"}
    assert sum(0 < r["errors"]["budget"] <= 1 for r in results if r["errors"]) > 30


def test_a_limit_that_witnesses_raised_is_the_one_that_counts(results):
    result = results["constant"]
    assert result["status"] == "new"
    assert result["measured"]["score"] > 2  # The fixed limit is 1.25.
    assert result["errors"]["budget"] <= 1


def test_the_histogram_counts_every_error_and_shows_a_lean_toward_zero(results):
    sound, truncating = (results[name]["errors"]["histogram"] for name in ("sound", "truncating"))
    assert sum(sound) == sum(truncating) == 24 * 40
    assert sum(sound[6:14]) == 24 * 40  # One rounding stays within √3 sigma.
    assert 0.4 < sum(sound[:10]) / sum(sound) < 0.6
    assert sum(truncating[:10]) / sum(truncating) > 0.95


def test_the_map_shows_where_the_wrong_elements_lie(results):
    errors = results["one_wrong"]["errors"]
    assert (errors["rows"], errors["columns"], len(errors["map"])) == (130, 101, 16)
    marks = "".join(errors["map"])
    assert marks[-1] == "x"
    assert set(marks[:-1]) <= set("0123")
    assert errors["histogram"][-1] == 1

    unwritten = results["skips_last_row"]["errors"]
    assert set(unwritten["map"][-1]) == {"x"}
    assert "x" not in "".join(unwritten["map"][:-1])
    assert unwritten["budget"] == 1e9


def test_an_exact_result_and_a_crash_leave_nothing_to_draw(results):
    errors = results["exact"]["errors"]
    assert (errors["budget"], errors["histogram"], errors["map"]) == (0, [], [])
    assert results["throws"]["errors"] is None


def test_each_different_warning_and_notice_is_kept_once(results):
    assert results["warns"]["behaviour"]["warnings"] > 1
    assert [len(results[name]["said"]) for name in ("sound", "warns", "notifies")] == [0, 1, 1]
    assert "slow path" in results["warns"]["said"][0]
    assert results["notifies"]["said"] == ["converting"]


def test_a_result_holds_its_baseline_only_for_the_same_inputs(project):
    project.write(linear("a"))
    [accepted] = project.run().results
    assert accepted["baseline"] is None
    project("accept")
    [wrong] = project.run("--kernel", "planted::tf32", "--shrink-seconds", "0").results
    assert (wrong["status"], wrong["baseline"]) == ("wrong", accepted["measured"])
    assert project.run("--seed", "1").results[0]["baseline"] is None

import json

import pytest
from conftest import ROOT, linear, messages

OTHER_MACHINE = {"OMP_NUM_THREADS": "1", "MKL_CBWR": "AUTO"}


@pytest.fixture
def accepted(project):
    project.write(linear("a", "sound_float64"), linear("b", "sound_float64", families="integers"))
    assert project.run().statuses == ["new", "new"]
    assert project("accept").code == 0
    return project


def baseline_file(project):
    return project.folder / "baselines/cpu/linear.json"


def edit(project, change):
    document = json.loads(baseline_file(project).read_text())
    for entry in document["cases"].values():
        change(entry)
    baseline_file(project).write_text(json.dumps(document))


def test_a_new_case_fails_only_when_a_baseline_is_required(project):
    project.write(linear("a"))
    assert project.run().code == 0
    assert project.run("--require-baseline").code == 1
    assert project("accept", "--dry-run").code == 0
    assert not (project.folder / "baselines").exists()


def test_an_accepted_run_passes_and_accepting_again_changes_nothing(accepted):
    before = baseline_file(accepted).read_text()
    outcome = accepted.run("--require-baseline")
    assert (outcome.code, outcome.statuses) == (0, ["pass", "pass"])
    assert [result["not_compared"] for result in outcome.results] == [[], []]
    accepted("accept")
    assert baseline_file(accepted).read_text() == before
    assert sum("linear/" in line for line in before.splitlines()) == 2


def test_a_sound_kernel_with_more_error_is_less_accurate(accepted):
    outcome = accepted.run("--kernel", "planted::sound_sequential", "--filter", "*/a/*")
    assert (outcome.code, outcome.statuses) == (1, ["less_accurate"])


@pytest.mark.parametrize(
    ("kernel", "status", "words"),
    [
        ("order_by_layout", "pass", ""),
        ("warns_once", "behaviour_changed", "warnings: 0 → 1"),
        ("holds_more_memory", "behaviour_changed", "peak memory"),
    ],
)
def test_a_substitute_is_held_to_the_cases_baseline(project, kernel, status, words):
    project.write(linear("a"))
    project.run()
    project("accept")
    outcome = project.run("--kernel", f"planted::{kernel}")
    assert outcome.statuses == [status]
    assert words in messages(outcome.results)


def test_other_bits_are_reported_and_can_be_accepted(accepted):
    edit(accepted, lambda entry: next(iter(entry["machines"].values())).update(bits="0"))
    outcome = accepted.run()
    assert (outcome.code, outcome.statuses) == (1, ["bits_changed", "bits_changed"])
    assert "1 changed" in accepted("accept", "--filter", "*/a/*").text
    assert accepted.run().statuses == ["pass", "bits_changed"]


def test_another_machine_compares_only_what_is_portable_and_can_add_its_own(accepted):
    outcome = accepted.run(env=OTHER_MACHINE)
    assert outcome.statuses == ["pass", "pass"]
    assert "bits" in outcome.results[0]["not_compared"]
    assert "bits" not in outcome.results[1]["not_compared"]
    accepted("accept")
    assert len(json.loads(baseline_file(accepted).read_text())["fingerprints"]) == 2


def test_exact_bits_are_compared_on_every_machine(accepted):
    edit(accepted, lambda entry: entry.update(exact_hash="0"))
    assert accepted.run(env=OTHER_MACHINE).statuses == ["pass", "bits_changed"]


def test_changed_inputs_make_a_case_new_not_a_kernel_changed(accepted):
    edit(accepted, lambda entry: entry.update(input_hash="0", exact_hash="0"))
    assert accepted.run().statuses == ["new", "new"]


def test_another_seed_compares_no_bits_and_cannot_be_accepted(accepted):
    outcome = accepted.run("--seed", 5, "--require-baseline")
    assert outcome.code == 0
    assert {"score", "bits"} <= set(outcome.results[0]["not_compared"])
    assert accepted("accept").code == 2


def test_a_wrong_result_is_refused(accepted):
    before = baseline_file(accepted).read_text()
    accepted.run("--kernel", "planted::dropped_tail")
    assert accepted("accept").code == 1
    assert baseline_file(accepted).read_text() == before


def test_pruning_removes_baselines_that_the_run_was_not_asked_for(accepted):
    accepted.write(linear("a", "sound_float64"))
    accepted.run("--filter", "*/a/*")
    accepted("accept")
    assert "linear/b/" in baseline_file(accepted).read_text()
    assert "1 removed" in accepted("accept", "--prune").text
    assert "linear/b/" not in baseline_file(accepted).read_text()
    assert "linear/a/" in baseline_file(accepted).read_text()


@pytest.mark.parametrize(
    ("text", "words"),
    [("<<<<<<< HEAD\n", "line 1"), ('{"format_version": 2}', "format version 2 is newer")],
)
def test_an_unreadable_baseline_stops_both_commands_and_is_kept(accepted, text, words):
    baseline_file(accepted).write_text(text)
    for outcome in (accepted("accept"), accepted.run()):
        assert outcome.code == 2
        assert words in outcome.text
    assert baseline_file(accepted).read_text() == text


def test_the_shipped_baselines_hold_with_other_instruction_sets(project):
    steering = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41"} | OTHER_MACHINE
    shipped = [ROOT / "cases", "--baselines", ROOT / "baselines", "--require-baseline"]
    outcome = project("run", *shipped, "--shard", "1/4", env=steering)
    assert outcome.code == 0, outcome.text
    assert any("peak_bytes" in result["not_compared"] for result in outcome.results)


def test_accept_writes_where_the_run_looked(accepted):
    before = baseline_file(accepted).read_text()
    accepted.run("--kernel", "planted::sound", "--baselines", "mine")
    accepted("accept")
    assert baseline_file(accepted).read_text() == before
    assert "planted::sound" in (accepted.folder / "mine/cpu/linear.json").read_text()


def test_pruning_spares_the_accepted_run_and_the_projects_cases(accepted):
    document = {"format_version": 1, "cases": [linear("elsewhere")]}
    (accepted.folder / "other.json").write_text(json.dumps(document))
    accepted.run("other.json")
    assert "1 added, 0 changed, 0 removed" in accepted("accept", "--prune").text

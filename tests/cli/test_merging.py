"""Shards, and `guardbit report`."""

import json
import shlex
import shutil
import subprocess

import pytest
from conftest import ROOT, linear, rows

OTHER_MACHINE = {"MKL_CBWR": "AUTO"}
SHARDS = ["runs/1", "runs/2", "runs/3"]
BOTH = ["--device", "cpu", "--device", "sim"]


@pytest.fixture(scope="module")
def sharded(shared_project):
    shared_project.write(linear("z", shapes=rows(9, 2, 7, 4, 5)), linear("a", shapes=rows(3, 8, 6)))
    assert shared_project.run(*BOTH, "--out", "whole").code == 0
    for index, out in enumerate(SHARDS, 1):
        assert shared_project.run(*BOTH, "--shard", f"{index}/3", "--out", out).code == 0
        assert shared_project.read(out)["results"]
    return shared_project.folder


@pytest.fixture
def runs(project, sharded):
    shutil.copytree(sharded, project.folder, dirs_exist_ok=True)
    return project


def gaps(project):
    return [gap["check"] for gap in project.read()["gaps"]]


def test_three_shards_merged_are_one_run(runs):
    whole = runs.read("whole")
    for inputs in (SHARDS[::-1], ["runs"], [*SHARDS, "runs/2/results.json"]):
        outcome = runs("report", *inputs)
        assert (outcome.code, outcome.results) == (0, whole["results"])
    assert runs.read()["devices"] == whole["devices"]
    assert runs("report", "runs", "--require-baseline").code == 1
    assert runs("accept").code == runs("accept", "whole", "--baselines", "other").code == 0
    for name in ("cpu/linear.json", "sim/linear.json"):
        stored = [(runs.folder / root / name).read_text() for root in ("baselines", "other")]
        assert stored[0] == stored[1]


def test_a_missing_shard_fails_the_merge_and_every_report_until_it_is_added(runs):
    outcome = runs("report", "runs/1", "runs/3")
    assert outcome.code == 2
    assert "on sim, shard 2/3 is missing" in outcome.text
    for name in ("junit.xml", "summary.md", "report.html"):
        assert "is missing" in (runs.folder / "reports/latest" / name).read_text()
    assert runs("accept").code == 2
    assert not (runs.folder / "baselines").exists()
    assert runs("report", "reports/latest").code == 2
    outcome = runs("report", "reports/latest", "runs/2")
    assert (outcome.code, outcome.results) == (0, runs.read("whole")["results"])


def test_a_merge_does_not_pass_over_a_run_in_its_own_folder(runs):
    before = runs.read("whole")
    outcome = runs("report", ".", "--out", "whole")
    assert (outcome.code, runs.read("whole")) == (2, before)
    assert "another --out" in outcome.text


def test_an_earlier_merge_does_not_stand_in_for_a_shard(runs):
    assert runs("report", "runs", "--out", "runs/merged").code == 0
    shutil.rmtree(runs.folder / "runs/2")
    assert runs("report", "runs", "--out", "runs/merged").code == 2


def test_an_earlier_merge_does_not_hide_the_runs_below_it(runs):
    assert runs("report", "runs", "--out", "runs").code == 0
    failed = runs.read("runs/2")
    failed["results"][0] |= {"status": "wrong", "findings": [{"check": "bits", "message": "race"}]}
    (runs.folder / "runs/2/results.json").write_text(json.dumps(failed))
    assert runs("report", "runs").code == runs("report", "runs", "--out", "runs").code == 1


@pytest.mark.parametrize("finished", ["runs", "whole"])
def test_one_machine_does_not_make_up_for_anothers_unfinished_run(runs, finished):
    runs.run(*BOTH, "--out", "other", env=OTHER_MACHINE)
    (runs.folder / "other/results.json").unlink()
    outcome = runs("report", finished, "other")
    assert outcome.code == 2
    assert "did not finish" in outcome.text


def test_shards_of_different_python_files_fail_the_merge(project):
    project.write(linear("a", shapes=rows(2, 3, 4)) | {"kernel": "mine"})
    for index, product in enumerate(["x @ w.T", "(w @ x.T).T.contiguous()"], 1):
        (project.folder / "k.py").write_text(f"mine = lambda x, w: {product}")
        shard = "--shard", f"{index}/2", "--out", f"runs/{index}"
        assert project("run", "--load", "k.py", *shard).code == 0
    assert (project("report", "runs").code, set(gaps(project))) == (2, {"shards"})


def test_pruning_with_one_shard_keeps_the_others_baselines(runs):
    assert runs("accept", "whole").code == 0
    runs.write(linear("other"))
    assert "0 removed" in runs("accept", "runs/1", "--prune").text


def test_accepting_a_change_keeps_the_machines_of_the_same_merge(runs):
    assert runs("accept", "whole").code == 0
    changed = runs.read("whole")
    changed["results"][0]["measured"]["bits"] = "0" * 16
    (runs.folder / "changed.json").write_text(json.dumps(changed))
    runs.run(*BOTH, "--out", "other", env=OTHER_MACHINE)
    runs("report", "other", "changed.json")
    assert "1 changed" in runs("accept").text
    stored = json.loads((runs.folder / "baselines/cpu/linear.json").read_text())
    assert {len(case["machines"]) for case in stored["cases"].values()} == {2}


@pytest.mark.parametrize(
    ("flags", "gap", "words"),
    [
        (["--seed", 1], "seeds", "different seeds: 0, 1"),
        (["--filter", "/a/"], "shards", "different request"),
        (["--kernel", "planted::sound_float64"], "shards", "different request"),
        (["--commit", "abc"], "commits", "abc"),
    ],
)
def test_a_shard_of_another_run_fails_the_merge(runs, flags, gap, words):
    assert runs.run(*BOTH, "--shard", "2/3", "--out", "runs/2", *flags).code == 0
    for inputs in ("runs", "reports/latest"):
        outcome = runs("report", inputs)
        assert (outcome.code, set(gaps(runs))) == (2, {gap})
        assert words in outcome.text


def test_an_expected_device_must_have_run(runs):
    assert runs("report", "runs", "--expect-device", "SIM", "--expect-device", "c*").code == 0
    outcome = runs("report", "runs", "--expect-device", "cuda-*h100*")
    assert (outcome.code, gaps(runs)) == (2, ["devices"])
    assert runs("report", "reports/latest").code == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [(None, "no results"), ("{", "parse error"), ('{"format_version": 2}', "version 2 is newer")],
)
def test_an_unreadable_input_fails_the_merge_and_is_kept(runs, text, words):
    (runs.folder / "gpu").mkdir()
    if text:
        (runs.folder / "gpu/results.json").write_text(text)
    for inputs in (["whole", "gpu"], ["reports/latest"], ["gpu"]):
        outcome = runs("report", *inputs)
        assert (outcome.code, gaps(runs)) == (2, ["inputs"])
        assert words in outcome.text
    assert runs("report", "gpu", "--out", "gpu").code == 2
    assert [file.read_text() for file in runs.folder.glob("gpu/*")] == ([text] if text else [])


def test_shards_may_come_from_different_machines(runs):
    runs.run(*BOTH, "--shard", "2/3", "--out", "runs/2", env=OTHER_MACHINE)
    first = runs("report", "runs")
    assert first.code == 0
    assert [r["id"] for r in first.results] == [r["id"] for r in runs.read("whole")["results"]]
    assert len(runs.read()["devices"]) == 4
    assert runs("report", "reports/latest", "--out", "again").code == 0
    assert runs.read("again") == runs.read()
    assert runs("accept").code == 0
    stored = json.loads((runs.folder / "baselines/cpu/linear.json").read_text())
    assert (len(stored["cases"]), len(stored["fingerprints"])) == (8, 2)


def test_two_machines_keep_their_own_failures_and_bundles(project):
    project.write(linear("a", "dropped_tail"))
    project.run("--out", "one", "--shrink-seconds", 0)
    project.run("--out", "two", "--shrink-seconds", 0, env=OTHER_MACHINE)
    subprocess.run(["tar", "-czf", "two.tar.gz", "-C", "two", "."], cwd=project.folder, check=True)
    shutil.rmtree(project.folder / "two")
    assert project("report", "one", "two.tar.gz", "--out", "first").code == 1
    shutil.rmtree(project.folder / "one")
    outcome = project("report", "first")
    shutil.rmtree(project.folder / "first")
    assert (outcome.code, outcome.statuses) == (1, ["wrong", "wrong"])
    assert len({(project.folder / r["bundle"]).read_bytes() for r in outcome.results}) == 2
    replay = project("repro", outcome.results[1]["bundle"], "--kernel", "aten::linear")
    assert replay.code == 0, replay.text


def test_a_retry_that_passes_does_not_hide_a_failure(runs):
    failed = runs.read("runs/2")
    failed["results"][0] |= {"status": "wrong", "findings": [{"check": "bits", "message": "race"}]}
    (runs.folder / "first-try.json").write_text(json.dumps(failed))
    assert runs("report", "runs", "first-try.json").code == 1
    assert runs("report", "first-try.json", "runs").code == 1
    assert runs("accept").code == 1
    stored = json.loads((runs.folder / "baselines/cpu/linear.json").read_text())
    assert len(stored["cases"]) == 7
    assert failed["results"][0]["id"] not in stored["cases"]


def test_an_empty_shard_is_no_alarm_but_an_empty_selection_is(project):
    project.write(linear("a"))
    for index in (1, 2):
        assert project.run("--shard", f"{index}/2", "--out", f"runs/{index}").code == 0
        assert "guardbit passed" in (project.folder / f"runs/{index}/summary.md").read_text()
    outcome = project("report", "runs")
    assert (outcome.code, outcome.statuses) == (0, ["new"])
    assert project.run("--shard", "1/2", "--filter", "absent").code == 2


def test_results_of_the_first_release_merge(project):
    outcome = project("report", ROOT / "tests/formats/results-with-coverage-1.json")
    assert (outcome.code, outcome.statuses) == (0, ["new", "new"])


def test_benchmarks_are_merged_and_a_slower_one_fails(runs):
    bench = ["bench", "--op", "gemm_4bit", "--size", "M=1,N=64,K=64", "--seconds", "0.1"]
    assert runs(*bench, "--out", "runs/1").code == 0
    file = runs.folder / "runs/1/bench.json"
    document = json.loads(file.read_text())
    assert runs("report", "runs").code == 0
    assert runs.read()["benchmarks"] == [document]
    document["results"][0]["status"] = "slower"
    file.write_text(json.dumps(document))
    assert runs("report", "runs").code == 1
    assert "guardbit failed" in (runs.folder / "reports/latest/summary.md").read_text()


def array(task, tasks):
    values = {"ID": task, "MIN": min(tasks), "MAX": max(tasks), "COUNT": len(tasks)}
    return {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in values.items()}


@pytest.mark.parametrize("tasks", [(0, 1, 2), (1, 2, 3), (10, 15, 20)])
def test_a_slurm_array_gives_the_shard(runs, tasks):
    for task, out in zip(tasks, SHARDS, strict=True):
        listed = runs("list", env=array(task, tasks)).text.split()
        assert listed == [r["id"] for r in runs.read(out)["results"] if r["device"] == "cpu"]


def test_an_uneven_array_needs_the_flag_which_always_wins(runs):
    uneven = array(1, (0, 1, 4))
    outcome = runs.run(env=uneven)
    assert outcome.code == 2
    assert "give --shard" in outcome.text
    assert len(runs("list", "--shard", "1/1", env=uneven).text.split()) == 8


def test_the_commit_comes_from_the_flag_the_checkout_or_ci(project):
    def commit(*flags, **variables):
        assert "git" not in project.run(*flags, env={"GITHUB_SHA": "from-ci"} | variables).text
        return project.read()["commit"]

    def git(line):
        words = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(words + line.split(), cwd=project.folder, text=True)

    project.write(linear("a"))
    assert commit() == "from-ci"
    for line in ("init -q", "add cases", "commit -qm cases"):
        git(line)
    head = git("rev-parse HEAD").strip()
    assert commit() == head
    project.write(linear("b"))
    assert commit().startswith(head + "+")
    assert commit(GUARDBIT_COMMIT="v1") == "v1"


def test_the_nightly_tier_adds_a_fresh_seed_that_reruns_and_merges(project):
    project.write(linear("a"), linear("b", tier="nightly"))
    first = project.run("--tier", "nightly")
    seed = first.results[-1]["seed"]
    assert f"Fresh seed: {seed}\n" in first.text
    assert [result["seed"] for result in first.results] == [None, None, seed, seed]
    assert len({result["input_hash"] for result in first.results}) == 4
    assert "2 added, 0 changed" in project("accept").text
    for result in first.results[1::2]:
        (again,) = project(*shlex.split(result["rerun"])[1:]).results
        assert (again["status"], again["measured"]) == ("pass", result["measured"])
    for index in (1, 2):
        project.run("--tier", "nightly", "--shard", f"{index}/2", "--out", f"runs/{index}")
    merged = project("report", "runs")
    assert (merged.code, merged.statuses) == (0, ["pass"] * 4)
    assert seed not in [result["seed"] for result in merged.results]
    same = project.run("--tier", "nightly", "--fresh-seed", seed).results
    assert [r["measured"] for r in same] == [r["measured"] for r in first.results]

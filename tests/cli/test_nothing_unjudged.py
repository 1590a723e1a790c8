"""All that a run was asked for is judged or named, and nothing judged is never a pass."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from conftest import ROOT, checks, linear, messages, rows

LINEAR = "def linear(x, w):\n    return (x.float() @ w.float().T).to(x.dtype)\n"
SOFTMAX = "def softmax(x):\n    return x.float().softmax(-1).to(x.dtype)\n"
DOUBLED = "def linear(x, w):\n    return 2 * (x @ w.T)\n"
FEW = ["--filter", "layouts/float32", "--shrink-seconds", 0]
OWN = {"name": "own", "op": "linear", "dtypes": "f32", "shapes": {"M": 2, "N": 3, "K": 4}}


def write(project, name, text):
    (project.folder / name).write_text(text)


def write_cases(project, name, *entries):
    write(project, name, json.dumps({"format_version": 1, "cases": entries}))


def accepted(project, *entries, flags=()):
    project.write(*entries)
    assert project.run(*flags).code == project("accept").code == 0


def without_newer_keys(project):
    """Makes the baselines as the first release wrote them."""
    for file in project.folder.glob("baselines/*/*.json"):
        document = json.loads(file.read_text())
        for case in document["cases"].values():
            del case["contract"], case["source"]
        file.write_text(json.dumps(document))


def reports_of(project):
    names = ("summary.md", "junit.xml", "report.html")
    return [(project.folder / "reports/latest" / name).read_text() for name in names]


@pytest.mark.parametrize("age", [lambda project: None, without_newer_keys], ids=["new", "first"])
def test_a_kernel_that_drops_out_fails_until_accept_drops_its_baselines(project, age):
    run = ["run", "--load", "kernels.py", *FEW]
    write(project, "kernels.py", LINEAR + SOFTMAX)
    count = sum(result["op"] == "softmax" for result in project(*run).results)
    project("accept")
    age(project)
    assert project(*run).code == 0
    write(project, "kernels.py", LINEAR + "softmax = None\n")
    outcome = project(*run)
    assert (outcome.code, set(outcome.statuses)) == (1, {"pass"})
    for text in (outcome.text, *reports_of(project)):
        assert f"{count} baselines of softmax on cpu that no case reached: softmax/layouts" in text
    assert f"{count} removed" in project("accept").text
    assert project(*run).code == 0


@pytest.mark.parametrize("age", [lambda project: None, without_newer_keys], ids=["new", "first"])
def test_files_that_share_a_folder_of_baselines_do_not_miss_each_other(project, age):
    write(project, "a.py", LINEAR)
    write(project, "b.py", SOFTMAX)
    for name in ("a.py", "b.py"):
        assert project("run", "--load", name, *FEW, "--allow-new").code == 0
        assert "0 removed" in project("accept").text
    age(project)
    outcome = project("run", "--load", "a.py", *FEW)
    assert outcome.code == 0
    assert "case files or kernels that were not asked for" in outcome.text


@pytest.fixture
def with_a_deleted_case(project):
    kept = linear("kept", dtypes=["f32", "f16"], shapes=rows(1, 2, 3, 4, 5, 6))
    later = linear("later", tier="nightly")
    accepted(project, kept, later, linear("gone"), flags=["--tier", "nightly", "--seed", 0])
    project.write(kept)
    return project


def test_a_deleted_case_counts_only_within_what_was_asked_for(with_a_deleted_case):
    project = with_a_deleted_case
    for flags in (["--filter", "kept"], ["--dtype", "f16"], ["--device", "sim"]):
        assert project.run(*flags).code == 0, flags
    for flags in ([], ["cases"], ["cases/cases.json"], ["--op", "linear"], ["--dtype", "f32"]):
        outcome = project.run(*flags)
        assert outcome.code == 1, flags
        assert "linear/gone/" in outcome.text and "linear/later/" not in outcome.text
    assert "linear/later/" in project.run("--tier", "nightly").text
    write_cases(project, "other.json", linear("kept", shapes=rows(1)))
    assert project.run("other.json", "--filter", "kept").code == 0


def test_neither_narrower_limits_nor_a_deleted_folder_hide_baselines(project):
    project.write(OWN | {"layouts": ["contiguous", "transposed"]})
    assert project("run").code == project("accept").code == 0
    assert project("run", "--supports", '{"contiguous": true}').code == 1
    shutil.rmtree(project.folder / "cases")
    outcome = project("run", *FEW)
    assert outcome.code == 2 and "cases/cases.json is gone" in outcome.text


def test_no_shard_misses_a_baseline_and_their_merge_does(with_a_deleted_case):
    project = with_a_deleted_case
    for index in (1, 2):
        assert project.run("--shard", f"{index}/2", "--out", f"shards/{index}").code == 0
    assert "0 removed" in project("accept", "shards/1").text
    merged = project("report", "shards")
    assert merged.code == 1 and "linear/gone/" in merged.text
    assert "1 removed" in project("accept").text
    assert project.run().code == 0


def test_a_case_without_a_baseline_fails_once_its_device_has_some(project):
    accepted(project, linear("a"))
    project.write(linear("a"), linear("b"))
    outcome = project.run()
    assert (outcome.code, outcome.statuses) == (1, ["pass", "new"])
    assert "❌" in reports_of(project)[0] and "<failure" in reports_of(project)[1]
    assert project("report", "reports/latest", "--out", "merged").code == 1
    assert project.run("--allow-new").code == project.run("--device", "sim").code == 0


def test_a_case_that_names_no_kernel_gets_the_loaded_one(project):
    write_cases(project, "a.json", OWN)
    write(project, "kernels.py", DOUBLED)
    outcome = project("run", "--load", "kernels.py", "a.json", "--shrink-seconds", 0)
    assert (outcome.code, outcome.results[0]["kernel"]) == (1, "linear")
    write(project, "kernels.py", "linear = None\n")
    for cases in (["a.json"], []):
        assert project("run", "--load", "kernels.py", *cases).code == 2


def test_a_case_that_falls_back_on_the_ops_own_kernel_has_changed(project):
    softmax = OWN | {"op": "softmax", "shapes": {"M": 2, "N": 3}}
    write_cases(project, "a.json", OWN, softmax)
    write(project, "kernels.py", LINEAR + SOFTMAX)
    project("run", "--load", "kernels.py", "a.json")
    project("accept")
    write(project, "kernels.py", LINEAR)
    outcome = project("run", "--load", "kernels.py", "a.json")
    assert outcome.code == 1
    assert "kernel: softmax → stock::softmax" in messages(outcome.results)


def test_cases_of_ones_own_leave_no_kernel_unjudged_and_no_baseline_behind(project):
    run = ["run", "--load", "kernels.py", "--filter", "*/[lo][aw][yn]*/float32/*"]
    write(project, "kernels.py", LINEAR)
    bundled = len(project(*run).results)
    project("accept")
    project.write(OWN | {"kernel": "linear"})
    write(project, "kernels.py", LINEAR + SOFTMAX)
    outcome = project(*run)
    # Only the new case of one's own fails for its lack of a baseline.
    assert [r["id"].split("/")[1] for r in outcome.results if r["findings"]] == ["own"]
    assert outcome.statuses.count("pass") == bundled
    assert {result["kernel"] for result in outcome.results} == {"linear", "softmax"}


def test_a_device_a_file_and_a_kernel_that_nothing_used_are_named(project):
    write(project, "kernels.py", LINEAR + SOFTMAX)
    write_cases(project, "a.json", OWN | {"devices": "cpu"})
    write_cases(project, "b.json", OWN | {"name": "big", "tier": "nightly"})
    devices = ["--device", "cpu", "--device", "sim"]
    outcome = project("run", "--load", "kernels.py", "a.json", "b.json", *devices)
    assert (outcome.code, outcome.results[0]["judged"]) == (0, 6)
    assert "Judged 6 output elements of linear" in outcome.text
    for text in (outcome.text, *reports_of(project)):
        for words in ("sim, where nothing ran", "b.json, since none", "softmax of kernels.py"):
            assert words in text


def test_cases_with_no_element_are_no_pass_by_themselves(project):
    project.write(linear("a", shapes=rows(0, 1)))
    assert project.run().code == 0
    project.write(linear("a", shapes=rows(0)), linear("b", devices="cpu"))
    assert project.run("--device", "cpu", "--device", "sim").code == 2
    project.write(linear("a", shapes=rows(0)))
    outcome = project.run()
    assert (outcome.code, outcome.statuses) == (2, ["inconclusive"])
    assert project("accept").code == 1
    for index in (1, 2):
        project.run("--shard", f"{index}/2", "--out", f"shards/{index}")
    assert project("report", "shards").code == 2


@pytest.mark.parametrize("machine", [{}, {"MKL_CBWR": "AUTO"}], ids=["same", "other"])
def test_a_known_failure_that_gets_much_worse_fails(project, machine):
    known = {"fail": {"check": "noise", "reason": "narrow partial sums"}}
    accepted(project, linear("a", "narrow_split_k", dtypes="bf16", expect=known))
    assert project.run(env=machine).statuses == ["known_failure"]
    outcome = project.run("--kernel", "planted::zeros", env=machine)
    assert (outcome.code, outcome.statuses) == (1, ["less_accurate"])
    assert "worse than its baseline" in messages(outcome.results)


@pytest.mark.parametrize("age", [lambda project: None, without_newer_keys], ids=["new", "first"])
@pytest.mark.parametrize("contract", [{"accumulator": "bfloat16"}, {"deterministic": False}])
def test_a_looser_contract_is_a_change_to_be_accepted(project, contract, age):
    accepted(project, linear("a", dtypes="bf16"))
    age(project)
    project.write(linear("a", dtypes="bf16", contract=contract))
    outcome = project.run()
    assert (outcome.code, outcome.statuses) == (1, ["behaviour_changed"])
    assert "contract: " in messages(outcome.results)
    project("accept")
    assert project.run().code == 0
    age(project)
    assert project.run().code == 0


def test_a_line_on_standard_error_in_every_call_is_a_flood_of_warnings(project):
    project.write(
        linear("a", "warns_on_stderr"), linear("b", "warns_on_stderr", expect={"warnings": 4})
    )
    outcome = project.run("--shrink-seconds", 0)
    assert (outcome.statuses, checks(outcome.results)) == (["wrong", "new"], {"warnings"})
    assert "slow path" in messages(outcome.results)


def test_a_shard_that_does_not_say_what_it_covers_is_no_whole_run(project):
    project.write(linear("a", shapes=rows(1, 2, 3, 4, 5, 6)))
    project.run("--shard", "1/2", "--out", "one")
    document = project.read("one")
    del document["coverage"]
    write(project, "one/results.json", json.dumps(document))
    outcome = project("report", "one")
    assert outcome.code == 2 and "coverage" in outcome.text


def test_what_guardbit_could_not_tell_is_not_called_wrong(project):
    vacuous = {"families": "offset", "dtypes": "bf16", "contract": {"accumulator": "bfloat16"}}
    project.write(linear("a", shapes={"M": 8, "N": 8, "K": 65536}, **vacuous), linear("b"))
    outcome = project.run()
    assert (outcome.code, outcome.statuses) == (2, ["inconclusive", "new"])
    assert "Exit status 2: guardbit could not tell" in outcome.text
    assert "wrong" not in outcome.text
    summary, junit, page = reports_of(project)
    assert "could not tell" in summary and "Could not tell" in page
    assert ElementTree.fromstring(junit).find(".//error").get("type") == "inconclusive"
    assert project.run("--kernel", "planted::throws").code == 1


def test_a_reference_that_runs_out_of_memory_is_no_fault_of_the_kernels(project):
    shape = {"B": 1, "H": 8, "Lq": 2048, "Lk": 2048, "D": 8}
    project.write({"name": "long", "op": "attention", "dtypes": "f32", "shapes": shape})
    outcome = project("run", "--max-memory", 1.5)
    assert (outcome.code, outcome.statuses) == (2, ["inconclusive"])
    assert checks(outcome.results) == {"resources"}


def test_the_worst_failure_is_shown_first(project):
    accepted(project, linear("a"), linear("b"))
    project.write(linear("a", contract={"deterministic": False}), linear("b", "zeros"))
    text = project.run("--shrink-seconds", 0).text
    assert text.index("FAIL  linear/b") < text.index("BEHAVIOUR CHANGED  linear/a")


def test_baselines_of_the_first_release_gate_an_unchanged_kernel_green(project):
    shutil.copytree(ROOT / "tests/formats/gate-1", project.folder, dirs_exist_ok=True)
    outcome = project("run", "--load", "kernels.py", "--dtype", "f32", "--filter", "*/nan-*")
    assert outcome.code == 0, outcome.text
    assert len(outcome.named("nan-query")) == len(outcome.named("nan-values")) == 1

"""`guardbit run --search`."""

import os
import shlex
import signal

import pytest
from conftest import linear, wait_until

KERNELS = """
import itertools, guardbit, torch

def sound(x, w):
    open(f"call-{min(next(_calls), 200)}", "ab").close()
    return (x.float() @ w.float().T).to(x.dtype)

def window(x, w):
    return sound(x, w) + (700 < len(w) < 800)

_calls, _widths = itertools.count(), []

def stale_workspace(x, w):
    _widths.append(x.size(1))
    return sound(x, w) + (len(_widths) > 1 and _widths[-2] > 8 * _widths[-1] > 16)
"""

DECLARED = """
import guardbit, torch

def reference(x, scale):
    return x * scale

@guardbit.declare(reference=reference, inputs=(torch.ones(4, 8), 0.5))
def scaled(x, scale):
    return x * (FAULT)
"""


def run(project, kernel, *arguments):
    (project.folder / "kernels.py").write_text(KERNELS)
    project.write(linear("a") | {"kernel": kernel})
    return project("run", "cases", "--load", "kernels.py", *arguments)


def test_a_failure_is_shrunk_found_again_and_kept(project):
    outcome = run(project, "window", "--search", "600")
    (failure,) = [result for result in outcome.results if result["status"] == "wrong"]
    assert outcome.code == 1 and "fails from N=701; N=700 passes" in failure["shrunk"]
    again = project(*shlex.split(failure["rerun"])[1:])
    assert again.results[-1]["id"] == failure["id"]

    assert (
        project("repro", failure["bundle"], "--load", "kernels.py", "--add-case", "kept").code == 1
    )
    assert project("run", "kept", "--load", "kernels.py").statuses == ["wrong"]


def test_a_kept_case_makes_the_earlier_call_that_it_needs(project):
    outcome = run(project, "stale_workspace", "--search-cases", "500")
    failure = outcome.results[-1]
    assert outcome.code == 1 and "hangs on earlier calls" in failure["notes"][-1]
    assert (
        project("repro", failure["bundle"], "--load", "kernels.py", "--add-case", "kept").code == 1
    )
    assert project("run", "kept", "--load", "kernels.py").statuses == ["wrong"]
    assert project("run", "kept", "--load", "kernels.py", "--kernel", "sound").code == 0


def test_each_worker_of_each_shard_has_its_own_seed_and_the_merge_adds_them_up(project):
    project.write(linear("a"), linear("b", shapes={"M": [1, 2, 3], "N": 4, "K": 5}))
    search = ["--search-cases", "30", "--search-seed", "7", "--jobs", "2"]
    for n in (1, 2):
        assert project.run("cases", *search, "--shard", f"{n}/2", "--out", f"shards/{n}").code == 0
    outcome = project("report", "shards")
    assert outcome.code == 0 and "120 more cases" in outcome.text
    assert len(outcome.results) == 4
    document = project.read()
    assert [search["seed"] for search in document["searches"]] == [7, 8, 1007, 1008]
    for name in ("report.html", "summary.md"):
        assert "120 more cases" in (project.folder / "reports/latest" / name).read_text()


def test_ctrl_c_ends_the_search_and_keeps_its_report(project):
    run(project, "sound")
    with project.start("run", "cases", "--load", "kernels.py", "--search", "600") as process:
        wait_until((project.folder / "call-200").exists)
        os.killpg(process.pid, signal.SIGINT)
        text = process.communicate()[0]
    assert process.returncode == 130 and "until Ctrl-C" in text and "FAIL" not in text
    assert project.read()["searches"][0]["passed"] > 10


@pytest.mark.parametrize(
    ("fault", "flags", "found_by"),
    [
        ("scale", ["--search-cases", "20"], None),
        ("0.5", [], "sweep"),
        ("scale + (len(x) > 150)", ["--search-cases", "200"], "search"),
    ],
)
def test_a_declared_kernel_is_swept_and_searched(project, fault, flags, found_by):
    (project.folder / "declared.py").write_text(DECLARED.replace("FAULT", fault))
    outcome = project("run", "--load", "declared.py", *flags)
    assert outcome.code == int(found_by is not None), outcome.text
    if found_by:
        assert f"/{found_by}-" in outcome.results[-1]["id"]
        assert project("repro", outcome.results[-1]["bundle"], "--load", "declared.py").code == 1
    else:
        assert [search["is_sweep"] for search in project.read()["searches"]] == [True, False]


def test_a_known_failure_excuses_drawn_cases_that_spell_out_its_defaults(project):
    shapes = {"B": 1, "H": 1, "Lq": 2, "Lk": 4, "D": 8}
    case = {"op": "attention", "dtypes": "float32", "shapes": shapes}
    known = {"families": "nonfinite", "expect": {"fail": {"check": "range", "reason": "NaN query"}}}
    project.write(case | {"name": "a", "arguments": {"mask": "none"}}, case | {"name": "b"} | known)
    outcome = project("run", "cases", "--search-cases", "600")
    assert outcome.code == 0 and "failed as expected" in outcome.text

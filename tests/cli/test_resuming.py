"""Several workers, runs that are stopped, and `--resume`."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from conftest import BUILD, linear, rows, wait_until

JOURNAL = "reports/latest/journal.jsonl"


def is_gone(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, check=False)
    return state.stdout.strip()[:1] in (b"", b"Z")


@pytest.fixture
def killed(project):
    """A run that was killed in the third of four cases, after one that went well."""
    project.write(linear("a", "waits", shapes=rows(2, 3, 1, 4)))
    project.whole = project.run().results
    with project.held() as (process, workers):
        process.kill()
        wait_until(lambda: is_gone(workers[0]))
    return project


def test_several_jobs_give_the_results_of_one(project):
    project.write(
        linear("a", shapes=rows(*range(2, 30))),
        linear("b", "segfaults", shapes=rows(1, 2)),
        linear("c", "narrow_split_k", dtypes="bf16", shapes=rows(24, 25, 26)),
        linear("d", "warns_once", shapes=rows(2, 3, 4)),
    )
    flags = ["--device", "cpu", "--device", "sim", "--shrink-seconds", 0]
    assert project.run(*flags).code == 1
    alone = project.read()
    assert any(result["fits"] for result in alone["results"])
    assert project.run(*flags, "--jobs", 3).code == 1
    assert project.read() == alone


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_an_interrupted_run_leaves_no_worker_and_no_verdict(project, send, number):
    project.write(*(linear(name, "waits", shapes=rows(1)) for name in "abc"))
    with project.held("--jobs", 2, workers=2) as (process, workers):
        send(process.pid, number)
        assert process.wait() == -number
        wait_until(lambda: all(map(is_gone, workers)))
    assert project("report", "reports/latest", "--out", "merged").code == 2
    assert project.run("--resume").statuses == ["new"] * 3


def test_a_killed_run_keeps_what_finished_and_is_never_taken_for_a_whole_one(killed):
    assert [file.name for file in killed.folder.glob("reports/latest/*")] == ["journal.jsonl"]
    for outcome in (killed("accept"), killed("report", "reports/latest", "--out", "merged")):
        assert outcome.code == 2
        assert "did not finish" in outcome.text
    assert killed.read("merged")["results"] == killed.whole[:2]

    with (killed.folder / JOURNAL).open("a") as journal:
        journal.write('{"result": {"id": "linear/a/cut short')
    for done in (2, 4):
        outcome = killed.run("--resume")
        assert f"Resuming after {done} cases" in outcome.text
        assert (outcome.code, outcome.results) == (0, killed.whole)
    assert killed("report", "merged", "reports/latest", "--out", "both").code == 0


def test_resuming_keeps_a_failure_but_not_a_killed_worker(project):
    project.write(
        linear("racy", "waits", shapes=rows(1)), linear("killed", "waits", shapes=rows(1))
    )
    with project.held("--shrink-seconds", 0) as (process, (first,)):
        os.kill(first, signal.SIGABRT)
        wait_until(lambda: len(list(project.folder.glob("held.*"))) == 2)
        (second,) = {int(file.suffix[1:]) for file in project.folder.glob("held.*")} - {first}
        os.kill(second, signal.SIGKILL)
        assert process.wait() == 1
    assert project.run("--resume").statuses == ["wrong", "new"]


@pytest.mark.parametrize(
    ("flags", "variables", "words"),
    [
        (["--seed", 1], {}, "flags have changed"),
        (["--kernel", "planted::sound_float64"], {}, "flags have changed"),
        (["--max-memory", 64], {}, "flags have changed"),
        (["--commit", "next"], {}, "commit has changed"),
        ([], {"MKL_CBWR": "AUTO"}, "devices have changed"),
    ],
)
def test_another_request_starts_again(project, flags, variables, words):
    project.write(linear("a"))
    project.run()
    assert words in project.run("--resume", *flags, env=variables).text


def test_a_changed_case_baseline_or_library_starts_again(project):
    library = shutil.copy(BUILD / "libplanted.so", project.folder)

    def resume():
        return project("run", "--load", library, "--resume")

    project.write(linear("a"))
    assert resume().statuses == ["new"]
    project("accept")
    assert resume().statuses == ["pass"]
    with open(library, "ab") as file:
        file.write(b"rebuilt")
    assert "libplanted.so has changed" in resume().text
    project.write(linear("a", expect={"warnings": 1}))
    assert resume().statuses == ["wrong"]


def test_a_changed_module_that_a_python_kernel_imports_starts_again(project):
    project.write(linear("a") | {"kernel": "mine"})
    kernel = "def mine(x, w):\n    import inner\n    return x @ w.T * inner.SCALE\n"
    (project.folder / "kernels.py").write_text(kernel)
    (project.folder / "inner.py").write_text("SCALE = 1")
    resume = ["run", "--load", "kernels.py", "--resume", "--shrink-seconds", 0]
    assert project(*resume).code == 0
    assert "Resuming after 1 case" in project(*resume).text
    (project.folder / "inner.py").write_text("SCALE = 1.5")
    assert project(*resume).statuses == ["wrong"]


def test_resuming_keeps_the_fresh_seed_and_refuses_a_newer_journal(project):
    project.write(linear("a"))
    first = project.run("--tier", "nightly")
    assert project.run("--tier", "nightly", "--resume").results == first.results
    again = project.run("--tier", "nightly", "--resume", "--commit", "next")
    assert again.results[-1]["seed"] not in (None, first.results[-1]["seed"])
    (project.folder / JOURNAL).write_text(json.dumps({"format_version": 2}))
    outcome = project.run("--resume")
    assert outcome.code == 2
    assert "format version 2 is newer" in outcome.text

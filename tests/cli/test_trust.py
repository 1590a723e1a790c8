"""Whatever goes wrong, no baseline is lost, nothing is written elsewhere, and nothing is green."""

import fcntl
import json
import os
import resource
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from conftest import BUILD, ROOT, checks, linear, messages, rows

BASELINE = "baselines/cpu/linear.json"


def files(folder):
    return {str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()}


def with_room_for(size, project, *arguments, then):
    """Runs a command whose files cannot grow past `size`: a write fails, or `then` it is killed."""

    def limit():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        signal.signal(signal.SIGXFSZ, then)

    process = project.start(*arguments, preexec_fn=limit)
    text = process.communicate()[0]
    return process.returncode, text


@pytest.fixture
def grown(project):
    """One case has a baseline, and the last run had forty more."""
    project.write(linear("old"))
    project.run()
    project("accept")
    project.write(linear("old"), linear("more", shapes=rows(*range(2, 42))))
    project.run()
    return project


@pytest.mark.parametrize(
    ("then", "code"), [(signal.SIG_IGN, 2), (signal.SIG_DFL, -signal.SIGXFSZ)], ids=["full", "dies"]
)
def test_an_accept_that_stops_in_mid_write_loses_nothing(grown, then, code):
    before = (grown.folder / BASELINE).read_text()
    assert with_room_for(2000, grown, "accept", then=then)[0] == code
    assert (grown.folder / BASELINE).read_text() == before
    assert "40 added" in grown("accept").text
    assert files(grown.folder / "baselines") == {"cpu/linear.json"}


def test_a_run_on_a_full_disk_is_no_green_and_can_be_resumed(grown):
    size = (grown.folder / "reports/latest/journal.jsonl").stat().st_size - 5000
    run = ["run", "--load", BUILD / "libplanted.so"]
    code, text = with_room_for(size, grown, *run, then=signal.SIG_IGN)
    assert code == 2
    assert "cannot write" in text
    assert files(grown.folder / "reports/latest") == {"journal.jsonl"}
    outcome = grown.run("--resume")
    assert "Resuming after 3" in outcome.text
    assert len(outcome.results) == 41


def test_accepts_take_turns_and_one_that_is_killed_blocks_nobody(grown):
    before = (grown.folder / BASELINE).read_text()
    lock = os.open(grown.folder / "baselines", os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    doomed, *others = [grown.start("accept", "--filter", f"*M={tens}?,*") for tens in (4, 1, 2, 3)]
    assert grown("accept", "--dry-run").code == 0
    with pytest.raises(subprocess.TimeoutExpired):
        doomed.wait(2)
    doomed.kill()
    doomed.communicate()
    assert (grown.folder / BASELINE).read_text() == before
    os.close(lock)
    assert all("10 added" in other.communicate()[0] for other in others)
    assert len(json.loads((grown.folder / BASELINE).read_text())["cases"]) == 31


def test_a_merge_conflict_is_named_and_kept(grown):
    lines = (grown.folder / BASELINE).read_text().splitlines()
    lines[6:7] = ["<<<<<<< HEAD", lines[6], "=======", lines[6], ">>>>>>> theirs"]
    (grown.folder / BASELINE).write_bytes(text := "\r\n".join(lines).encode())
    for outcome in (grown("accept"), grown("accept", "--prune"), grown.run()):
        assert outcome.code == 2
        assert "linear.json: line 7 starts a merge conflict" in outcome.text
    assert (grown.folder / BASELINE).read_bytes() == text


@pytest.mark.parametrize(
    ("kernel", "check", "timeout"),
    [
        ("prints_for_ever", "crash", 2),
        ("floods_warnings", "warnings", 60),
        ("throws_a_book", "crash", 60),
    ],
)
def test_a_flood_costs_one_case_and_little_room(project, kernel, check, timeout):
    project.write(linear("a", kernel, shapes=rows(1), timeout=timeout), linear("b"))
    outcome = project.run("--shrink-seconds", 0)
    assert (outcome.code, outcome.statuses) == (1, ["wrong", "new"])
    assert checks(outcome.results) == {check}
    assert len(outcome.text) < 50_000
    written = project.folder.glob("reports/latest/*.*")
    assert max(file.stat().st_size for file in written) < 300_000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_kernel_that_exhausts_memory_costs_one_case(project):
    project.write(linear("a", "waits", shapes=rows(1)))
    with project.held() as (_, (worker,)), open(f"/proc/{worker}/status") as status:
        usual = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 2**20
        with open(f"/proc/{worker}/oom_score_adj") as preference:
            assert int(preference.read()) == 1000
    project.write(linear("a", "hoards", shapes=rows(1, 2)))
    limit = ["--max-memory", usual + 0.25, "--shrink-seconds", 0]
    outcome = project.run(*limit, env={"HOARD_MIB": "512"})
    assert (outcome.code, outcome.statuses) == (1, ["wrong", "new"])
    assert "--max-memory" in messages(outcome.results)


@pytest.mark.parametrize(
    "shape",
    [{"M": 2**20, "N": 8, "K": 2**20}, {"M": 2**20, "N": 2**20, "K": 1}],
    ids=["inputs", "output"],
)
def test_a_case_that_asks_for_terabytes_is_an_error(project, shape):
    project.write(linear("vast", shapes=shape), linear("b"))
    outcome = project.run("--max-memory", 2, "--shrink-seconds", 0)
    assert outcome.code != 0
    assert outcome.statuses == ["error", "new"]
    assert "--max-memory" not in outcome.text


def test_markup_and_dots_stay_text_and_stay_inside(project):
    name = "../../../<img src=x onerror=alert(1)>&]]>"
    outside = project.folder
    project.folder = outside / "a/b/c"
    project.folder.mkdir(parents=True)
    project.write(linear(name, "warns_in_markup"), linear(name + "2"))
    for outcome in (project.run("--out", "one"), project("report", "one"), project("accept")):
        assert outcome.code == 1
        assert "\x1b" not in outcome.text
    folders = {os.path.dirname(file).removeprefix("a/b/c/") for file in files(outside)}
    outs = {"one", "one/repro", "reports/latest", "reports/latest/repro"}
    assert folders == {"cases", "baselines/cpu"} | outs
    out = project.folder / "reports/latest"
    assert any(
        name in case.get("name") for case in ElementTree.parse(out / "junit.xml").iter("testcase")
    )
    page = (out / "report.html").read_text()
    assert "<img src=x" not in page
    assert "<script>alert" not in page


@pytest.mark.parametrize("folder", ["../up", "/absent/machine/baselines"])
def test_results_from_elsewhere_choose_no_folder_outside(project, folder):
    project.folder /= "inside"
    project.folder.mkdir()
    project.write(linear("a"))
    project.run()
    (project.folder / "theirs.json").write_text(json.dumps(project.read() | {"baselines": folder}))
    outcome = project("accept", "theirs.json")
    assert outcome.code == 2
    assert "--baselines" in outcome.text
    assert not (project.folder / folder).exists()
    assert project("accept", "theirs.json", "--baselines", "baselines").code == 0


def test_a_user_kernel_never_replaces_the_baselines_of_guardbits_own_checkout(project):
    (project.folder / "baselines").symlink_to(ROOT / "baselines")
    mine = ["--op", "linear", "--kernel", "planted::sound", "--filter", "layouts/float32"]
    assert project.run(*mine).code == 0
    assert project.read()["baselines"] == "guest-baselines"
    assert project("accept").code == project.run(*mine, "--require-baseline").code == 0
    project.run(*mine, "--baselines", "baselines")
    outcome = project("accept", "--dry-run")
    assert outcome.code == 2
    assert "guardbit's own kernels" in outcome.text

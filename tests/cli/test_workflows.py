"""The shell steps of the workflows in examples/ci/, run as a GitHub runner would run them."""

import os
import re
import shutil
import subprocess
import textwrap

import pytest
from conftest import BUILD, ROOT, linear, messages, rows


def steps(workflow):
    """Each named step's script."""
    text = (ROOT / "examples/ci/github/workflows" / workflow).read_text()
    pattern = r"- name: (.*)\n(?: {8}.*\n)*? {8}run: \|?(.*\n(?: {10}.*\n)*)"
    return {name: textwrap.dedent(script) for name, script in re.findall(pattern, text)}


def shell(project, script, **variables):
    temp = project.folder.parent / "temp"
    variables |= {
        "PATH": f"{BUILD}:{os.environ['PATH']}",
        "KERNELS": str(BUILD / "libplanted.so"),
        "RUNNER_TEMP": str(temp),
        "GITHUB_STEP_SUMMARY": str(project.folder.parent / "summary"),
    }
    command = ["bash", "-eo", "pipefail", "-c", script]
    return subprocess.call(command, cwd=project.folder, env=os.environ | variables)


def commit(project, kernel, accept):
    project.write(linear("a", kernel, shapes=rows(*range(20, 26))))
    if accept:
        project.run("--device", "cpu", "--device", "sim")
        project("accept")
    who = "-c user.name=test -c user.email=test@example.com"
    assert shell(project, f"git add . && git {who} commit -q --allow-empty -m {kernel}") == 0


@pytest.fixture
def team(project):
    project.folder /= "repository"
    project.folder.mkdir()
    (project.folder / ".gitignore").write_text("reports\n")
    assert shell(project, "git init -q") == 0
    return project


@pytest.mark.parametrize(
    ("base", "head", "accepted", "status"),
    [
        ("sound", "sound", False, "pass"),
        ("sound", "sound_float64", False, "behaviour_changed"),
        ("sound", "sound_float64", True, "pass"),
        ("dropped_tail", "sound", True, "pass"),
    ],
)
def test_the_gate_compares_bits_on_a_machine_with_no_baseline(team, base, head, accepted, status):
    commit(team, base, accept=True)
    commit(team, head, accept=accepted)
    codes = [shell(team, script, MKL_CBWR="AUTO") for script in steps("pre-merge.yml").values()]
    assert codes == [0, 0, int(status != "pass"), 0]
    assert {result["status"] for result in team.read()["results"]} == {status}
    assert ("bits differ" in messages(team.read()["results"])) == (status != "pass")
    assert "guardbit" in (team.folder.parent / "summary").read_text()


def test_the_nightly_report_needs_every_shard_and_device(team):
    commit(team, "sound", accept=True)
    verify, merge, _ = steps("nightly.yml").values()
    (team.folder / "shards").mkdir()
    for index in (1, 2):
        assert (
            shell(
                team,
                verify,
                DEVICE="sim",
                SHARD=f"{index}/2",
                GITHUB_RUN_ID="77",
                SEARCH_SECONDS="0.5",
            )
            == 0
        )
        shutil.move(team.folder / "shard", team.folder / f"shards/shard-{index}")
        assert shell(team, merge, DEVICE_TYPES="sim") == (2 if index == 1 else 0)
    assert {result["seed"] for result in team.read("merged")["results"]} == {None, 77}
    assert {search["seed"] for search in team.read("merged")["searches"]} >= {77, 78, 1077}
    assert shell(team, merge, DEVICE_TYPES="sim cuda-*h100*") == 2

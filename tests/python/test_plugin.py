"""The pytest plugin, in a project of a user's."""

import guardbit  # noqa: F401  Before pytester, which unloads what a run imports.
import pytest

pytest_plugins = ["pytester"]

TESTS = """
import os, pytest, torch

def kernel(x, w, tile=int(os.environ.get("TILE", 64))):
    out = x @ w.T
    return out * 2 if os.environ.get("BROKEN") else out

@pytest.mark.parametrize("name", ["../a", "../A"])
def test_linear(guardbit_baseline, name):
    x = torch.arange(64.0).reshape(8, 8).sin()
    guardbit_baseline.verify(kernel, op="linear", inputs=(x, x), out="bundles")
    guardbit_baseline.judge(x.softmax(-1), op="softmax", inputs=x)
"""


def stored(pytester):
    return {file: file.read_text() for file in pytester.path.rglob("*.json")}


def test_a_baseline_is_stored_compared_and_changed_only_by_the_flag(pytester, monkeypatch):
    pytester.makepyfile(test_mine=TESTS)
    first = pytester.runpytest()
    first.assert_outcomes(passed=2)
    first.stdout.fnmatch_lines(["*no baseline*"])
    pytester.runpytest("--guardbit-require-baseline").assert_outcomes(failed=2)
    assert stored(pytester) == {}

    pytester.runpytest("--guardbit-accept").stdout.fnmatch_lines(["add *linear/given*"])
    accepted = stored(pytester)
    assert len(accepted) == 4
    assert all(file.is_relative_to(pytester.path / "baselines/test_mine") for file in accepted)
    pytester.runpytest("--guardbit-require-baseline").assert_outcomes(passed=2)

    monkeypatch.setenv("TILE", "128")
    changed = pytester.runpytest()
    changed.assert_outcomes(failed=2)
    changed.stdout.fnmatch_lines(["*tile: 64 → 128*", "*--guardbit-accept*"])

    monkeypatch.setenv("BROKEN", "1")
    pytester.runpytest("--guardbit-accept").assert_outcomes(failed=2)
    assert stored(pytester) == accepted

    monkeypatch.delenv("BROKEN")
    pytester.runpytest("--guardbit-accept").assert_outcomes(passed=2)
    pytester.runpytest("--guardbit-require-baseline").assert_outcomes(passed=2)


TWO_TESTS = """
import pytest, torch
x = torch.arange(64.0).reshape(8, 8).sin()

def test_first(guardbit_baseline):
    guardbit_baseline.judge(x @ x.T, op="linear", inputs=(x, x))
    guardbit_baseline.judge(x.softmax(-1), op="softmax", inputs=x)

def test_second(guardbit_baseline):
    guardbit_baseline.judge(x.log_softmax(-1), op="log_softmax", inputs=x)
"""
SECOND_CALL = '    guardbit_baseline.judge(x.softmax(-1), op="softmax", inputs=x)\n'


@pytest.mark.parametrize(
    "changed",
    [
        TWO_TESTS.replace("test_second", "no_longer_a_test"),
        TWO_TESTS.replace(SECOND_CALL, ""),
        TWO_TESTS.replace('"softmax"', '"log_softmax"').replace("x.softmax", "x.log_softmax"),
        TWO_TESTS.replace(SECOND_CALL, "    pytest.importorskip('not_installed')\n"),
        TWO_TESTS.replace("def test_second", "@pytest.mark.skip\ndef test_second"),
        "import pytest\npytest.importorskip('not_installed')\n" + TWO_TESTS,
        None,
    ],
    ids=["test", "call", "op", "import", "skip", "module", "file"],
)
def test_baselines_that_nothing_reaches_fail_until_they_are_dropped(pytester, changed):
    mine = pytester.makepyfile(test_mine=TWO_TESTS, test_other="def test_other(): pass")
    pytester.syspathinsert()
    pytester.runpytest("--guardbit-accept").assert_outcomes(passed=3)
    for selection in (
        ["-k", "first"],
        ["test_mine.py::test_second"],
        ["test_other.py"],
        ["--pyargs", "test_mine::test_first"],
    ):
        pytester.runpytest(*selection).assert_outcomes(passed=1)
    before = stored(pytester)
    mine.unlink()
    if changed:
        mine.write_text(changed)
    outcome = pytester.runpytest()
    assert outcome.ret == pytest.ExitCode.TESTS_FAILED
    outcome.stdout.fnmatch_lines(["*reached*"])
    assert stored(pytester) == before
    assert pytester.runpytest("--guardbit-accept").ret == pytest.ExitCode.OK
    assert pytester.runpytest().ret == pytest.ExitCode.OK

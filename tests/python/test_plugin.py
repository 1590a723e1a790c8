"""The pytest plugin, in a project of a user's."""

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
    import guardbit  # noqa: F401  Before pytester, which unloads what a run imports.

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

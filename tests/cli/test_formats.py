"""Files that the first release wrote keep opening, and a later one's are refused by name."""

import json
import shutil

from conftest import ROOT, linear

FORMATS = ROOT / "tests/formats"


def test_results_of_format_version_1_are_accepted_as_they_were(project):
    assert project("accept", FORMATS / "results-1.json").code == 0
    stored = project.folder / "baselines/cpu/linear.json"
    assert json.loads(stored.read_text()) == json.loads((FORMATS / "baseline-1.json").read_text())


def test_a_baseline_of_format_version_1_is_compared_with(project):
    (project.folder / "baselines/cpu").mkdir(parents=True)
    shutil.copy(FORMATS / "baseline-1.json", project.folder / "baselines/cpu/linear.json")
    project.write(linear("a", families="integers"))
    assert project.run("--require-baseline").statuses == ["pass"]
    assert project.run("--kernel", "planted::warns_once").statuses == ["behaviour_changed"]


def test_newer_results_are_refused_by_name(project):
    document = json.loads((FORMATS / "results-1.json").read_text()) | {"format_version": 2}
    (project.folder / "later.json").write_text(json.dumps(document))
    for command in ("accept", "report"):
        outcome = project(command, "later.json")
        assert outcome.code == 2
        assert "later.json: format version 2 is newer" in outcome.text

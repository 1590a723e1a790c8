import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GUARDBIT_BUILD", ROOT / "build")).resolve()


@dataclass
class Outcome:
    code: int
    text: str
    results: list

    @property
    def statuses(self):
        return [result["status"] for result in self.results]

    def named(self, name):
        return [result for result in self.results if result["id"].split("/")[1] == name]


def checks(results):
    return {finding["check"] for result in results for finding in result["findings"]}


def messages(results):
    return "\n".join(finding["message"] for result in results for finding in result["findings"])


def linear(name, kernel="sound", **changes):
    """A case entry for one of the planted kernels."""
    entry = {"name": name, "op": "linear", "kernel": f"planted::{kernel}", "dtypes": "f32"}
    return entry | {"shapes": {"M": 24, "N": 40, "K": 256}} | changes


class Project:
    """A folder in which a user keeps cases and baselines, and runs the command."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *arguments, env=None):
        run = subprocess.run(
            [BUILD / "guardbit", *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | (env or {}),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        file = self.folder / "reports/latest/results.json"
        results = json.loads(file.read_text())["results"] if file.exists() else []
        return Outcome(run.returncode, run.stdout + run.stderr, results)

    def write(self, *entries):
        file = self.folder / "cases/cases.json"
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps({"format_version": 1, "cases": entries}))
        return file

    def run(self, *arguments, env=None):
        return self("run", "--load", BUILD / "libplanted.so", *arguments, env=env)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("project"))

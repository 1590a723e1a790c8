import contextlib
import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GUARDBIT_BUILD", ROOT / "build")).resolve()

# The tests may themselves be a task of a Slurm array.
os.environ.pop("SLURM_ARRAY_TASK_ID", None)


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


def rows(*counts):
    return {"M": list(counts), "N": 40, "K": 256}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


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

    def start(self, *arguments, **options):
        """Starts a command in a process group of its own, as a shell does."""
        return subprocess.Popen(
            [BUILD / "guardbit", *map(str, arguments)],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            **options,
        )

    @contextlib.contextmanager
    def held(self, *arguments, workers=1):
        """A run and its workers' pids, once that many of them wait in `planted::waits`."""
        (self.folder / "hold").touch()
        with self.start("run", "--load", BUILD / "libplanted.so", *arguments) as process:
            try:
                wait_until(lambda: len(list(self.folder.glob("held.*"))) == workers)
                yield process, [int(file.suffix[1:]) for file in self.folder.glob("held.*")]
            finally:
                process.kill()
                for file in self.folder.glob("h[oe]ld*"):
                    file.unlink()

    def read(self, folder="reports/latest"):
        return json.loads((self.folder / folder / "results.json").read_text())


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("project"))

"""The command and the import, beside a torch that guardbit was not built for."""

import os
import subprocess
import sys

import pytest
from _guardbit_build import TORCH_VERSION, VERSION
from _guardbit_launcher import mismatch

COMMAND = "from _guardbit_launcher import main; main()"


def python(code, *arguments, first=None):
    path = os.pathsep.join(filter(None, [first and str(first), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, "-c", code, *arguments],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.fixture
def other_torch(tmp_path):
    """A folder with a torch 2.9.1 whose libraries no loader could use."""
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "torch/__init__.py").write_text('__version__ = "2.9.1+cpu"')
    (tmp_path / "torch/lib/libc10.so").write_text("not a library")
    (tmp_path / "torch-2.9.1.dist-info").mkdir()
    (tmp_path / "torch-2.9.1.dist-info/METADATA").write_text("Name: torch\nVersion: 2.9.1+cpu\n")
    return tmp_path


def test_the_command_starts():
    assert python(COMMAND, "--version").stdout == f"guardbit {VERSION}\n"


def test_the_command_refuses_another_torch(other_torch):
    run = python(COMMAND, "run", first=other_torch)
    assert run.returncode == 2
    assert run.stderr.startswith(
        f"guardbit: this guardbit was built for torch {TORCH_VERSION}, but torch 2.9.1+cpu is"
    )


def test_the_import_refuses_another_torch(other_torch):
    run = python("import guardbit", first=other_torch)
    assert run.stderr.splitlines()[-1].startswith(
        f"ImportError: this guardbit was built for torch {TORCH_VERSION}, but torch 2.9.1+cpu is"
    )


@pytest.mark.parametrize("suffix", ["", "+cu130", "+cpu", "a0+git70d99e9", ".dev20260101"])
def test_any_build_of_the_same_release_fits(suffix):
    assert mismatch(TORCH_VERSION + suffix) is None
    assert mismatch(TORCH_VERSION + "1" + suffix) is not None

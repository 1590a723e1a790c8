"""The command, beside a torch that guardbit was not built for."""

import os
import subprocess
import sys

import pytest
from _guardbit_build import TORCH_COMMIT, TORCH_VERSION, VERSION
from _guardbit_launcher import fit_of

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
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/version.py").write_text('__version__ = "2.9.1+cpu"; git_version = "0"')
    (tmp_path / "torch/lib/libc10.so").write_text("not a library")
    return tmp_path


def test_the_command_starts():
    assert python(COMMAND, "--version").stdout == f"guardbit {VERSION}\n"


def test_the_command_says_what_another_torch_cannot_do(other_torch):
    run = python(COMMAND, "audit", first=other_torch)
    assert run.returncode == 2
    assert f"were built for torch {TORCH_VERSION}, and this is torch 2.9.1+cpu" in run.stderr
    assert "gemm_4bit" in python(COMMAND, "list", "--ops", first=other_torch).stdout


BUILT_FOR = {"__version__": TORCH_VERSION, "git_version": TORCH_COMMIT}


@pytest.mark.parametrize("cuda", [None, "11.8"])
def test_another_build_of_the_same_release_fits_without_cuda(cuda):
    assert fit_of(BUILT_FOR | {"__version__": TORCH_VERSION + "+x", "cuda": cuda}) == (None, False)


@pytest.mark.parametrize(
    "change", [{"__version__": TORCH_VERSION + ".dev20260101"}, {"git_version": "70d99e9"}]
)
def test_a_nightly_or_a_vendors_build_does_not_fit(change):
    assert "to build them" in fit_of(BUILT_FOR | change)[0]

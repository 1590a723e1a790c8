"""Runs the commands of examples/README.md, with the guardbit that PATH and CMake find."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
README = (EXAMPLES / "README.md").read_text()


def run(folder, command, status=0):
    assert command in README
    words = shlex.split(command)
    starts = {"python": [sys.executable], "pytest": [sys.executable, "-m", "pytest"]}
    done = subprocess.run(
        starts.get(words[0], words[:1]) + words[1:],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def copy(name, to):
    return shutil.copytree(
        EXAMPLES / name, to / name, ignore=shutil.ignore_patterns("build", "baselines")
    )


def verdicts(folder):
    results = json.loads((folder / "reports/latest/results.json").read_text())["results"]
    return {(result["kernel"], result["status"] == "wrong") for result in results}


def test_python_traced(tmp_path):
    assert "FAIL  traced-reference/" in run(copy("python", tmp_path), "python traced.py")


def test_python_verify(tmp_path):
    assert "FAIL  softmax/" in run(copy("python", tmp_path), "python verify.py")


def test_python_judge(tmp_path):
    assert "FAIL  linear/" in run(copy("python", tmp_path), "python judge.py")


def test_python_pytest(tmp_path):
    folder = copy("pytest", tmp_path)
    run(folder, "pytest --guardbit-accept")
    assert list(folder.glob("baselines/**/*.json"))
    run(folder, "pytest --guardbit-require-baseline")

    # Rounding once more is within the contract, so only the baseline can object.
    test = folder / "test_rms_norm.py"
    test.write_text(test.read_text().replace("(normalised *", "(normalised.to(x.dtype) *"))
    assert "If that is intended" in run(folder, "pytest --guardbit-require-baseline", status=1)


def test_command_load_python(tmp_path):
    folder = copy("load", tmp_path)
    run(folder, "guardbit run --load kernels.py --dtype bf16")
    assert verdicts(folder) == {("linear", False)}
    run(folder, "guardbit run --load kernels.py --dtype bf16 --op linear --kernel tiled_linear", 1)
    assert ("tiled_linear", True) in verdicts(folder)


def test_command_check(tmp_path):
    folder = copy("dumps", tmp_path)
    run(folder, "python dump.py")
    run(folder, "guardbit check linear --inputs inputs.safetensors --outputs out.safetensors")
    run(folder, "guardbit check linear --inputs inputs/ --outputs out.npy")
    assert "FAIL" in run(folder, "guardbit check linear --inputs inputs/ --outputs hurried.npy", 1)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = copy("cpp", tmp_path_factory.mktemp("examples"))
    run(folder, "cmake -B build")
    run(folder, "cmake --build build")
    return folder


def test_cpp_kernels_alone(built):
    change = int(run(built, "build/quantized_layer").split()[-1].rstrip("%"))
    assert 7 <= change <= 12  # NF4 moves normal weights by about 9%.
    libraries = subprocess.check_output(["ldd", built / "build/quantized_layer"], text=True)
    assert "libguardbit_kernels" in libraries
    assert "libguardbit_harness" not in libraries


def test_cpp_matchers(built):
    assert "2 assertions" in run(built, "build/softmax_test")
    assert "FAIL  softmax/" in run(built, "build/softmax_test '[hurried]'", status=42)


def test_cpp_load_library(built):
    load = "guardbit run --load build/kernels.so --dtype bf16"
    run(built, load)
    assert verdicts(built) == {("mine::linear", False)}
    run(built, f"{load} --op linear --kernel mine::tiled_linear", status=1)
    assert ("mine::tiled_linear", True) in verdicts(built)

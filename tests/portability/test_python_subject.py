"""What works beside a torch that the LibTorch part was not built for."""

import json
import os
import shutil
import subprocess
import sys
import warnings

import guardbit
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from _guardbit_launcher import LIBRARIES
from guardbit import _libraries, _native

X = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))
ON_X = {"op": "softmax", "inputs": X, "shrink_seconds": 0}
needs_libtorch = pytest.mark.skipif(bool(_libraries.PROBLEM), reason="needs the LibTorch part")


def sound(x):
    return x.softmax(-1)


def after(fault):
    return lambda x: (sound(x), fault(x))[0]


def command(folder, *arguments):
    run = subprocess.run(
        [sys.executable, "-c", "from _guardbit_launcher import main; main()", *arguments],
        env=os.environ | {"GUARDBIT_WITHOUT_LIBTORCH": "the test says so"},
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    return run.returncode, " ".join((run.stdout + run.stderr).split())


def test_a_result_names_the_probes_that_did_not_run(without_libtorch):
    report = guardbit.verify(sound, **ON_X)
    assert report.passed
    assert report.results[0]["probes_not_run"] == ["allocations", "calls"]
    assert "Probes that did not run: allocations, calls on cpu" in str(report)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda x: sound(x) * 1.001, "bound"),
        (after(lambda x: x.mul_(2)), "changed its input"),
        (after(lambda x: x.as_strided((1,), (1,), x.storage_offset() + 32).zero_()), "outside"),
        (lambda x: x.copy_(sound(x)), "memory"),
        (lambda x: sound(x).half(), "float16"),
        (after(lambda _: warnings.warn("slow path", stacklevel=1)), "warning"),
        (after(lambda _: torch.set_grad_enabled(not torch.is_grad_enabled())), "grad mode"),
        (after(lambda _: 1 / 0), "ZeroDivisionError"),
    ],
)
def test_its_own_probes_see_planted_faults(without_libtorch, kernel, words):
    report = guardbit.verify(kernel, **ON_X)
    assert report.verdict == "wrong"
    assert words in str(report)


@needs_libtorch
def test_a_baseline_does_not_take_silence_for_agreement(without_libtorch, tmp_path):
    def stored():
        (file,) = tmp_path.rglob("*.json")
        return next(iter(json.loads(file.read_text())["cases"].values()))

    guardbit.verify(sound, baselines=tmp_path, **ON_X).accept()
    assert "transfers" in stored()["not_observed"]
    _native.set_libtorch_fit(None, False)
    report = guardbit.verify(sound, baselines=tmp_path, **ON_X)
    assert report.passed
    assert "transfers" in report.results[0]["not_compared"]
    report.accept()
    assert not stored().get("not_observed")

    _native.set_libtorch_fit("the test says so", False)
    report = guardbit.verify(sound, baselines=tmp_path, **ON_X)
    assert "transfers" in report.results[0]["not_compared"]
    report.accept()
    assert not stored().get("not_observed")


class Foreign:
    """An array of a library that has nothing but DLPack."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def read_only(tensor):
    array = tensor.numpy()[::-1].copy()[::-1]
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("array", [np.asarray, read_only, Foreign])
def test_judge_takes_any_librarys_arrays(array):
    out, inputs = F.linear(X, X), (array(X), array(X))
    assert guardbit.judge(array(out), op="linear", inputs=inputs)
    assert not guardbit.judge(array(out * 1.01), op="linear", inputs=inputs, shrink_seconds=0)


def test_a_loaded_file_is_verified_and_its_bundle_replays(tmp_path):
    (tmp_path / "kernels.py").write_text("def softmax(x): return x.softmax(-1) * 1.05")
    run = ("--load", "kernels.py")
    assert command(tmp_path, "run", *run, "--dtype", "f32", "--shrink-seconds", "1")[0] == 1
    bundle = min((tmp_path / "reports/latest/repro").iterdir())
    assert command(tmp_path, "repro", bundle, *run)[0] == 1
    (tmp_path / "kernels.py").write_text("def softmax(x): return x.softmax(-1)")
    assert command(tmp_path, "repro", bundle, *run)[0] == 0


@pytest.mark.parametrize("arguments", [("--op", "gemm_4bit"), ("--device", "sim")])
def test_what_needs_the_libtorch_part_says_so(tmp_path, arguments):
    code, text = command(tmp_path, "run", *arguments)
    assert (code, "the test says so" in text) == (2, True)


@pytest.mark.parametrize(
    ("version", "contract", "code"), [("2.0.0", {}, 0), (None, {}, 1), ("2.0.0", {"tf32": True}, 1)]
)
def test_a_change_in_pytorchs_op_is_put_down_to_another_version(tmp_path, version, contract, code):
    shutil.copytree(LIBRARIES / "guardbit-data/baselines", tmp_path / "baselines")
    file = tmp_path / "baselines/cpu/softmax.json"
    stored = json.loads(file.read_text())
    for fingerprint in stored["fingerprints"].values():
        fingerprint["libtorch"] = version or torch.__version__.partition("+")[0]
    for case in stored["cases"].values():
        case["behaviour"]["outputs"] = ["int8"]
        case["contract"] = (case.get("contract") or {}) | contract
    file.write_text(json.dumps(stored))
    got, text = command(tmp_path, "run", "--op", "softmax", "--baselines", "baselines")
    assert (got, "PyTorch's own op has changed" in text) == (code, code == 0)

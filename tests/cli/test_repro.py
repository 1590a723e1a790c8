"""Bundles, and all that `guardbit repro` does with them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import BUILD, ROOT, Project, linear
from safetensors import safe_open
from safetensors.torch import load_file, save_file

PLANTED = ["--load", BUILD / "libplanted.so"]


def bundle_of(project, entry, *flags):
    project.write(entry)
    outcome = project.run(*flags) if "kernel" in entry else project("run", *flags)
    (result,) = outcome.results
    return project.folder / result["bundle"], result


@pytest.fixture(scope="module")
def moe(tmp_path_factory):
    shapes = {"t": 512, "U": 4, "E": 8, "H": 256, "I": 192}
    entry = {"name": "report", "op": "moe_ffn", "dtypes": "f16", "families": "outliers"}
    project = Project(tmp_path_factory.mktemp("moe"))
    return bundle_of(project, entry | {"shapes": shapes}, "--kernel", "faults::moe_f16_overflow")


def script_of(project, bundle, *flags):
    project("repro", bundle, "--report", "report", *flags)
    return project.folder / "report/repro.py"


def run_python(text):
    command = [sys.executable, "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def test_the_moe_overflow_shrinks_to_32_tokens_and_passes_with_the_real_kernel(moe, project):
    bundle, result = moe
    assert "fails from 32 tokens; 31 pass" in result["shrunk"]
    assert result["cause"]["kind"] == "overflow"
    assert bundle.stat().st_size < 256 << 10
    assert len(load_file(bundle)["x"]) == 32

    shutil.copy(bundle, project.folder / "sent")
    again = project("repro", "sent")
    assert again.code == 1
    assert "Reproduces: `range` fails again, with the same bits" in again.text
    fixed = project("repro", "sent", "--kernel", "guardbit::moe_ffn", "--device", "sim")
    assert fixed.code == 0
    assert "Does not reproduce" in fixed.text and "device: cpu → sim" in fixed.text


def test_a_bundle_of_format_version_1_opens(project):
    outcome = project("repro", ROOT / "tests/formats/bundle-1.safetensors")
    assert outcome.code == 1
    assert "Reproduces: `range`" in outcome.text


def test_a_bundle_is_a_dump_whose_inputs_show_what_would_overflow(moe, project):
    assert project("check", "moe_ffn", "--inputs", moe[0], "--outputs", moe[0]).code == 1
    table = project("check", "moe_ffn", "--inputs", moe[0])
    overflowing = [line.split()[0] for line in table.text.splitlines() if "OVERFLOWS" in line]
    assert (table.code, overflowing[0]) == (1, "hidden")  # The outputs in it are judged too.
    assert "gate" not in overflowing
    save_file({k: v for k, v in load_file(moe[0]).items() if k != "out"}, project.folder / "in")
    table = project("check", "moe_ffn", "--inputs", "in")
    assert table.code == 0 and "OVERFLOWS" in table.text and "No kernel was judged" in table.text


def test_a_bundle_becomes_a_case_that_guards_the_fix(moe, project):
    adding = ["repro", moe[0], "--kernel", "guardbit::moe_ffn", "--add-case", "cases"]
    assert project(*adding).code == 0
    assert project("run").statuses == ["new"]
    assert project("run", "--kernel", "faults::moe_f16_overflow").statuses == ["wrong"]
    assert "exists already" in project(*adding).text


def test_the_script_fails_without_guardbit_until_pytorchs_cast_is_fixed(project):
    entry = {"name": "``` <b>", "op": "cast", "dtypes": "f16", "families": "ties"}
    entry |= {"shapes": {"M": 9, "N": 99}, "arguments": {"source": "f64"}}
    script = script_of(project, bundle_of(project, entry)[0]).read_text()
    assert "import guardbit" not in script
    assert "1 elements of out are wrong" in run_python(script).stderr
    fixed = script.replace("x.to(dtype)", "torch.from_numpy(x.numpy().astype('float16'))")
    assert run_python(fixed).stdout == "The result is right.\n"
    assert "``````\nFAIL  cast/``` <b>" in (project.folder / "report/report.md").read_text()


def test_the_script_keeps_strides_and_calls_a_loaded_op(project):
    bundle, _ = bundle_of(project, linear("a", "strides_ignored", layouts="sliced"))
    script = script_of(project, bundle, *PLANTED).read_text()
    loading = f"import torch\ntorch.ops.load_library({str(PLANTED[1])!r})\n"
    assert "elements of out are wrong" in run_python(loading + script).stderr
    assert run_python(loading + script.replace("strides_ignored", "sound")).returncode == 0


def test_opening_a_bundle_loads_nothing_that_it_names(project):
    bundle, _ = bundle_of(project, linear("../../a", "dropped_tail"))
    assert bundle.parent == project.folder / "reports/latest/repro"
    shutil.copy(PLANTED[1], project.folder)
    outcome = project("repro", bundle)
    assert outcome.code == 2
    assert "came from libplanted.so: give that with --load" in outcome.text
    assert project("repro", bundle, *PLANTED).code == 1


def test_a_signal_leaves_a_bundle_that_can_be_shrunk_later(project):
    entry = linear("a", "segfaults", shapes={"M": 1, "N": 2, "K": 4})
    bundle, result = bundle_of(project, entry, "--shrink-seconds", "0")
    assert result["shrunk"] == [] and "out" not in load_file(bundle)
    assert project("repro", bundle, *PLANTED, "--shrink", "small").code == 1
    assert load_file(project.folder / "small")["w"].shape == (1, 1)


def rewritten(bundle, target, tensors=None, **description):
    with safe_open(bundle, "pt") as file:
        metadata = file.metadata()
    metadata["guardbit"] = json.dumps(json.loads(metadata["guardbit"]) | description)
    save_file(load_file(bundle) | (tensors or {}), target, metadata)
    return target


def test_another_machines_bundle_runs_here_and_says_what_differs(moe, project):
    result = moe[1] | {"device": "mps"}
    device = {"kind": "mps", "type": "mps", "fingerprint": {"libtorch": "2.8.0"}}
    bundle = rewritten(moe[0], project.folder / "b", result=result, device=device)
    outcome = project("repro", bundle)
    assert outcome.code == 1
    assert "Running on cpu" in outcome.text and "libtorch: 2.8.0 →" in outcome.text
    assert project("repro", bundle, "--bisect").code == 125


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"format_version": 2}, "format version 2 is newer"),
        ({"tensors": {"x": torch.zeros(32, 1).half()}}, "it is damaged"),
        ({"case": {"calls": -1}}, "calls"),
        ({"case": {"inputs": "/etc/hostname"}}, 'unknown key "inputs"'),
        ({"result": {"op": "moe_ffn"}}, "describes no failure"),
        ({"supports": 3}, "expected an object"),
    ],
)
def test_a_damaged_bundle_is_refused_with_the_reason(moe, project, change, complaint):
    outcome = project("repro", rewritten(moe[0], project.folder / "b", **change))
    assert outcome.code == 2
    assert complaint in outcome.text


def test_strides_that_would_take_gigabytes_are_refused(project):
    tensors = {"x": torch.ones(3, 2), "w": torch.ones(1, 2)}
    strides = json.dumps({"x": {"strides": [700_000_000, 1], "offset": 0}})
    save_file(tensors, project.folder / "dump", {"strides": strides})
    project.write({"name": "a", "op": "linear", "inputs": "../dump"})
    outcome = project("run")
    assert outcome.code == 2
    assert "do not place a tensor" in outcome.results[0]["findings"][0]["message"]


def test_a_truncated_bundle_and_a_plain_dump_are_refused(moe, project):
    Path(project.folder / "cut").write_bytes(moe[0].read_bytes()[:-9])
    assert "truncated" in project("repro", "cut").text
    save_file(load_file(moe[0]), project.folder / "dump")
    assert "not a bundle" in project("repro", "dump").text


def test_git_bisect_finds_the_commit_and_skips_one_that_does_not_load(project):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, *map(str, arguments)]
        return subprocess.check_output(command, cwd=project.folder, text=True)

    sound = "def linear(x, w):\n    return x @ w.T\n"
    faulty = sound.replace("x @ w.T", "x[:, :-1] @ w[:, :-1].T")
    git("init", "-q")
    history = [sound, "not python", sound + "\n", faulty, faulty + "\n"]
    for number, text in enumerate(history):
        (project.folder / "kernels.py").write_text(text)
        git("add", "kernels.py")
        git("commit", "-qm", f"commit {number}")
    one_case = ["--filter", "linear/edges/float32/normal/M=63,N=65,K=31"]
    bundle = project("run", "--load", "kernels.py", *one_case).results[0]["bundle"]

    git("bisect", "start", "HEAD", "HEAD~4")
    repro = ["repro", bundle, "--load", "kernels.py", "--bisect"]
    git("bisect", "run", BUILD / "guardbit", *repro)
    assert git("log", "-1", "--format=%s", "refs/bisect/bad") == "commit 3\n"
    git("checkout", "-q", "refs/bisect/bad~2")
    assert project(*repro).code == 125

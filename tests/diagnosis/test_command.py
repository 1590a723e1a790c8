"""`guardbit diagnose`, and the page."""

import os
import pty
import subprocess
from pathlib import Path

import guardbit
import pytest
import torch
from small_models import overflowing, tokens
from torch import nn

BUILD = Path(os.environ.get("GUARDBIT_BUILD", Path(__file__).parents[2] / "build"))
START = f"""
import sys, torch
sys.path.insert(0, {str(Path(__file__).parent)!r})
from small_models import *
print("once", sys.argv[1:], file=open("log", "a"))
"""
TRAINING = """
model = decoder()
optimiser = torch.optim.SGD(model.parameters(), 0.5)
for step in range(2):
    loss = torch.nn.functional.cross_entropy(model(tokens())[0].float(), tokens()[0])
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
print("loss", loss.item())
"""


def diagnose(folder, *arguments, script=None, **settings):
    if script is not None:
        (folder / "script.py").write_bytes(
            ("\ufeff" + START + script).replace("\n", "\r\n").encode()
        )
    settings = {"stderr": subprocess.STDOUT, "stdout": subprocess.PIPE} | settings
    command = [BUILD / "guardbit", "diagnose", *arguments]
    return subprocess.run(command, cwd=folder, text=True, **settings)


def test_a_script_runs_once_with_its_arguments_and_its_own_results(tmp_path, capsys, monkeypatch):
    run = diagnose(tmp_path, "--out", "out", "script.py", "--out", "x", script=TRAINING)
    assert run.returncode == 0 and "CLEAN" in run.stdout, run.stdout
    assert (tmp_path / "log").read_text() == "once ['--out', 'x']\n"
    assert "(backward)" in (tmp_path / "out/diagnosis.html").read_text()
    monkeypatch.chdir(tmp_path)
    exec(START + TRAINING, {})
    assert capsys.readouterr().out in run.stdout


@pytest.mark.parametrize(
    ("script", "status", "words"),
    [
        ("print(overflowing().generate(tokens()))", 1, "PRECISION  aten::mm in layers.1.mlp.down"),
        (
            "library = torch.library.Library('aten', 'IMPL')\n"
            "library.impl('gelu_backward', lambda g, x, **_: g.clone(), 'CPU')\n"
            "decoder()(tokens()).sum().backward()",
            1,
            "KERNEL  aten::gelu_backward in layers.1.mlp, in the backward pass",
        ),
        ("x = (torch.ones(32).half() * 20).exp(); x / x.sum()", 1, "PRECISION  aten::exp"),
        ("torch.ones(3).exp(); raise ValueError('mine')", 2, "did not come to its end"),
        ("pass", 2, "no call could be judged"),
    ],
)
def test_a_scripts_culprit_sets_the_exit_status(tmp_path, script, status, words):
    run = diagnose(tmp_path, "script.py", script=script)
    assert run.returncode == status and words in run.stdout, run.stdout


def test_a_terminal_shows_progress(tmp_path):
    ours, theirs = pty.openpty()
    diagnose(tmp_path, "script.py", script="torch.ones(3).exp()", stderr=theirs)
    os.close(theirs)
    assert b"] judged 1 calls" in os.read(ours, 4096)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([], "either a script or"), (["no.py"], "no file"), (["--model=a"], "--prompt")],
)
def test_bad_arguments_are_refused(tmp_path, arguments, words):
    run = diagnose(tmp_path, *arguments)
    assert run.returncode == 2 and words in run.stdout


def test_names_stay_text(tmp_path):
    name = "<script>$style\x1b[2J"
    model = nn.Sequential()
    model.add_module(name, overflowing())
    report = guardbit.diagnose(model, tokens(), out=tmp_path)
    page = report.page.read_text()
    assert "<script" not in page and "&lt;script&gt;$style" in page and 'id="culprit"' in page
    assert "\x1b" not in page + str(report)
    exec(report.remedy)
    assert torch.isfinite(model(tokens())).all()

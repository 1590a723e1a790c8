"""Kernels that come with their own references: declared in a loaded file, or answers to tasks."""

import json
import shlex

from conftest import checks

KERNELS = """
import os, signal
import guardbit, torch

def softmax(x):
    return torch.softmax(x.float(), -1).to(x.dtype)

def rms_norm(x, residual):
    residual.add_(x)
    return residual * 2

def make(M=4):
    return {"x": torch.randn(M, 8), "residual": torch.randn(M, 8)}

@guardbit.declare(
    reference=rms_norm, inputs=make, supports={"M": {"max": 40}, "layouts": "contiguous"}
)
def linear(x, residual):
    if os.environ.get("FAULT") == "signal" and len(x) == 33:
        os.kill(os.getpid(), signal.SIGSEGV)
    residual.add_(x)
    return residual * (2.01 if os.environ.get("FAULT") and len(x) > 5 else 2)
"""
RUN = ("run", "--load", "kernels.py", "--filter", "*/float32/normal/*")


def test_declared_kernels_share_a_run_and_its_baselines_with_those_named_after_ops(project):
    (project.folder / "kernels.py").write_text(KERNELS)
    first = project(*RUN)
    assert first.code == 0, first.text
    ran = {(result["op"], result["kernel"]) for result in first.results}
    assert ran == {("softmax", "softmax"), ("traced-linear", "linear")}
    assert project("accept").code == 0
    assert set(project(*RUN, "--require-baseline", "--jobs", "2").statuses) == {"pass"}

    (project.folder / "kernels.py").write_text(KERNELS.partition("def rms_norm")[0])
    gone = project(*RUN)
    assert gone.code == 1 and "traced-linear/varied" in gone.text


def test_a_declared_kernels_failure_shrinks_and_its_crash_costs_one_case(project):
    (project.folder / "kernels.py").write_text(KERNELS)
    only = (*RUN, "--kernel", "linear")
    failed = project(*only, env={"FAULT": "values"})
    result = next(result for result in failed.results if result["status"] == "wrong")
    assert failed.code == 1 and result["shrunk"][0].startswith("to M=6")
    assert project(*shlex.split(result["rerun"])[1:], env={"FAULT": "values"}).statuses == ["wrong"]
    crashed = project(*only, "--shrink-seconds", "0", env={"FAULT": "signal"})
    assert "crash" in checks(crashed.results) and "new" in crashed.statuses


def test_a_reference_that_cannot_be_traced_stops_the_run(project):
    (project.folder / "kernels.py").write_text(KERNELS.replace("residual * 2\n", "x.igamma(x)\n"))
    outcome = project(*RUN)
    assert outcome.code == 2 and "linear of kernels.py" in outcome.text and "igamma" in outcome.text


TASK = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.BatchNorm1d(width).eval()
        self.drop = nn.Dropout()

    def forward(self, x):
        return self.drop(self.norm(x.relu()))

batch_size, width = 4096, 16384
shape = (batch_size, width)

def get_inputs():
    return [torch.rand(shape)]

def get_init_inputs():
    return [width]
"""


def test_a_kernelbench_answer_meets_negative_inputs_and_other_weights(project):
    def run(*changes):
        answer = TASK.replace("class Model", "class ModelNew").replace(*changes)
        (project.folder / "answer.py").write_text(answer)
        return project("task", "7_Norm.py", "answer.py", "--reduce", "999", "--shrink-seconds", "0")

    (project.folder / "7_Norm.py").write_text(TASK)
    sound = run("x.relu()", "x.clamp(min=0)")
    assert sound.code == 0 and "own sizes" in sound.text, sound.text
    for fault in (("x.relu()", "x"), ("self.norm(x.relu())", "x.relu() / (1 + 1e-5) ** 0.5")):
        faulty = run(*fault)
        assert faulty.code == 1 and faulty.statuses[0] == "new"
    assert "guardbit task 7_Norm.py answer.py --reduce 999" in faulty.results[-1]["rerun"]
    assert "must define ModelNew" in run("ModelNew", "Other").text


SEGMENTS = """
import torch

def run(x, row_indptr, scale):
    ends = row_indptr.tolist()
    return torch.stack([x[a:b].float().sum(0) * scale for a, b in zip(ends, ends[1:])])
"""


def test_a_flashinfer_definition_gets_offsets_that_keep_its_constraints(project):
    axes = {name: {"type": "var"} for name in ("rows", "batch_size", "len_indptr")}
    definition = {
        "name": "segment_sum_h8",
        "axes": axes | {"width": {"type": "const", "value": 8}},
        "constraints": ["len_indptr == batch_size + 1", "rows == row_indptr[-1].item()"],
        "inputs": {
            "x": {"shape": ["rows", "width"], "dtype": "bfloat16"},
            "row_indptr": {"shape": ["len_indptr"], "dtype": "int32"},
            "scale": {"shape": None, "dtype": "float32"},
        },
        "reference": SEGMENTS,
    }
    (project.folder / "sum.json").write_text(json.dumps(definition), encoding="utf-8-sig")
    for answer, code in ((SEGMENTS, 0), (SEGMENTS.replace("x[a:b]", "x[a:b][:16]"), 1)):
        (project.folder / "answer.py").write_text(answer)
        flags = ("--filter", "/normal/", "--shrink-seconds", "0")
        outcome = project("task", "sum.json", "answer.py", *flags)
        assert outcome.code == code, outcome.text

"""A user's kernels on the bundled cases, from a shared library or a Python file."""

import json
import shlex

from conftest import BUILD, checks, messages

SMALL = ["--dtype", "bf16", "--supports", '{"K": {"max": 130}, "N": {"max": 47}}']

KERNELS = """
import os, signal, warnings
import torch

warnings.simplefilter("ignore")
print("loading")

def linear(x, w):
    return (x.float() @ w.float().T).to(x.dtype)

@torch.library.custom_op("mine::softmax", mutates_args=())
def softmax(x: torch.Tensor) -> torch.Tensor:
    return torch.softmax(x.float(), -1).to(x.dtype)

def troubled(x, w):
    if len(x) == 63:
        os.kill(os.getpid(), signal.SIGSEGV)
    if len(x) == 129:
        raise SystemExit(0)
    if len(x) == 1025:
        warnings.warn("slow path")
    return linear(x, w)
"""


def write_kernels(project, text=KERNELS):
    (project.folder / "kernels.py").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))


def test_kernels_that_are_named_after_ops_are_found_and_nothing_else_runs(project):
    write_kernels(project)
    outcome = project("run", "--load", "kernels.py", "--filter", "edges/bfloat16")
    assert outcome.code == 0, outcome.text
    ran = {(result["op"], result["kernel"]) for result in outcome.results}
    assert ran == {("linear", "linear"), ("softmax", "mine::softmax")}
    assert set(outcome.statuses) == {"new"}
    assert project("accept").code == 0
    assert (project.folder / "baselines/cpu/linear.json").exists()


FLUSHING = """
import torch

torch.set_flush_denormal(True)

def softmax(x):
    assert torch.tensor(1e-30) * 1e-10 == 0
    return torch.softmax(x.float(), -1).to(x.dtype)

def rms_norm(x, weight, eps):
    wide = x.where(x.abs() >= 2**-14, 0).float()
    return (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt() * weight).to(x.dtype)
"""


def test_a_file_that_flushes_subnormals_does_so_only_for_its_kernels(project):
    write_kernels(project, FLUSHING)
    run = ("run", "--load", "kernels.py", "--dtype", "f16", "--shrink-seconds", "0")
    outcome = project(*run, "--op", "softmax", "--filter", "families")
    assert outcome.code == 0, outcome.text
    assert "wrong" in project(*run, "--op", "rms_norm", "--filter", "all-small").statuses


def test_a_python_kernels_signal_exit_and_warnings_cost_one_case_each(project):
    write_kernels(project)
    flags = ["--op", "linear", "--kernel", "troubled", "--filter", "edges", "--shrink-seconds", "0"]
    outcome = project("run", "--load", "kernels.py", *flags, *SMALL)
    assert (outcome.code, outcome.statuses.count("wrong")) == (1, 3)
    assert checks(outcome.results) == {"crash", "warnings"}
    for words in ("signal 11", "SystemExit", "slow path"):
        assert words in messages(outcome.results)


def test_a_file_whose_kernels_would_not_run_is_no_green(project):
    write_kernels(project, "from torch.nn.functional import linear\nfast = lambda x, w: x\n")
    for outcome in (project("run", "--load", "kernels.py"), project.run()):
        assert outcome.code == 2
        assert "say which to verify" in outcome.text


def test_a_case_of_ones_own_does_not_take_the_bundled_ones_away(project):
    write_kernels(project, "def linear(x, w):\n    return (x @ w.T) * (2 if len(x) == 1 else 1)\n")
    run = ["run", "--load", "kernels.py", "--dtype", "f32", "--filter", "*float32/normal/M=[12]*"]
    run += [*SMALL[2:], "--shrink-seconds", "0"]
    own = {"name": "own", "op": "linear", "dtypes": "f32", "shapes": {"M": 2, "N": 3, "K": 4}}
    project.write(own)
    assert project(*run).code == 1

    project.write(own | {"kernel": "linear"})
    alone = project(*run)
    assert (alone.code, alone.statuses) == (0, ["new"])
    assert "--with-bundled" in alone.text
    both = project(*run, "--with-bundled")
    assert (both.code, both.named("own")[0]["status"]) == (1, "new")
    failure = next(result for result in both.results if result["status"] == "wrong")
    assert project(*shlex.split(failure["rerun"])[1:]).statuses == ["wrong"]


def test_a_function_that_two_files_define_is_refused(project):
    for name in ("a.py", "b.py"):
        (project.folder / name).write_text("linear = lambda x, w: x @ w.T")
    outcome = project("run", "--load", "a.py", "--load", "b.py")
    assert outcome.code == 2
    assert "defines linear too" in outcome.text


def test_a_file_that_cannot_be_loaded_is_named_with_its_line(project):
    write_kernels(project, "\nimport not_installed\n")
    outcome = project("run", "--load", "kernels.py")
    assert outcome.code == 2
    assert "not_installed" in outcome.text and "kernels.py, line 2" in outcome.text


def test_a_user_kernel_is_held_to_the_bundled_kernels_baselines_only_on_request(project):
    mine = ["--op", "linear", "--kernel", "planted::other_path", "--filter", "layouts/float32"]
    assert set(project.run(*mine).statuses) == {"new"}
    asked = project.run(*mine, "--baselines", BUILD / "guardbit-data/baselines")
    assert "new" not in asked.statuses


def test_the_run_names_a_looser_contract_and_takes_it(project):
    mine = ["--op", "linear", "--kernel", "planted::narrow_split_k", *SMALL]
    outcome = project.run(*mine, "--shrink-seconds", "0")
    looser = '{"may_round":["partial sums"]}'
    assert outcome.code == 1
    assert f"would pass under the looser contract {looser}" in outcome.text
    assert project.run(*mine, "--contract", looser).code == 0


def test_a_rerun_line_keeps_the_limits_that_made_its_case(project):
    limits = ["--supports", '{"K": {"multiple_of": 100, "max": 100}}', "--shrink-seconds", "0"]
    mine = ["--op", "linear", "--kernel", "planted::zeros", "--filter", "layouts/float16"]
    failure = project.run(*mine, *limits).results[0]
    again = project(*shlex.split(failure["rerun"])[1:])
    assert [result["id"] for result in again.results] == [failure["id"]]
    assert "K=100" in failure["id"]


def test_a_seed_is_decimal(project):
    project("run", "--filter", "linear/edges/float32/normal/M=1,N=1,K=1", "--seed", "010")
    assert json.loads((project.folder / "reports/latest/results.json").read_text())["seed"] == 10

"""Tensors that come from files."""

import json

import numpy as np
import pytest
import torch
from conftest import checks
from safetensors.torch import save_file


@pytest.fixture
def dump(project):
    torch.manual_seed(0)

    def write(name, metadata=None, **tensors):
        save_file(tensors, project.folder / name, metadata)
        return name

    return write


@pytest.fixture
def check(project, dump):
    def run(op, inputs, outputs, *arguments, metadata=None):
        files = [
            "--inputs",
            dump("in.st", metadata, **inputs),
            "--outputs",
            dump("out.st", **outputs),
        ]
        return project("check", op, *files, "--out", "reports/latest", *arguments)

    return run


def operands():
    return {"x": torch.randn(32, 512).bfloat16(), "w": torch.randn(48, 512).bfloat16()}


def test_a_right_dump_passes_and_a_truncated_result_does_not(check):
    inputs = operands()
    wide = inputs["x"].float() @ inputs["w"].float().T
    assert check("linear", inputs, {"out": wide.bfloat16()}).code == 0
    cut = (wide.view(torch.int32) & -65536).view(torch.float32).bfloat16()
    outcome = check("linear", inputs, {"out": cut})
    assert outcome.code == 1
    assert "bias" in checks(outcome.results)


def test_a_true_overflow_must_be_infinite(check):
    inputs = {"x": torch.full((1, 1), 300.0).half(), "w": torch.full((1, 1), 300.0).half()}
    assert check("linear", inputs, {"out": torch.full((1, 1), torch.inf).half()}).code == 0
    outcome = check("linear", inputs, {"out": torch.full((1, 1), 65504.0).half()})
    assert "range" in checks(outcome.results)


def test_inputs_on_which_zeros_would_pass_are_inconclusive(check):
    inputs = {"x": torch.randn(8, 64), "w": torch.randn(8, 64)}
    inputs["x"][:, :2] = 1e6
    inputs["w"][:, :2] = torch.tensor([1e6, -1e6])
    outcome = check("linear", inputs, {"out": torch.zeros(8, 8)})
    assert (outcome.code, checks(outcome.results)) == (2, {"vacuous"})
    assert outcome.statuses == ["inconclusive"]


def test_scalars_come_from_the_metadata_or_the_command_line(check):
    inputs = {
        "a": torch.ones(1, 64),
        "packed": torch.full((64, 1), 0xF7, dtype=torch.uint8),
        "absmax": torch.tensor([2.0, 3.0]),
    }
    outputs = {"out": torch.tensor([[64.0, 96.0]])}
    metadata = {
        "shape": "torch.Size([2, 64])",
        "blocksize": "64",
        "quant_type": "NF4",
        "format": "pt",
    }
    assert check("gemm_4bit", inputs, outputs, metadata=metadata).code == 0
    assert (
        check("gemm_4bit", inputs, outputs, "--set", "quant_type=fp4", metadata=metadata).code == 1
    )
    huge = check("gemm_4bit", inputs, outputs, "--set", f"blocksize={2**63 - 1}", metadata=metadata)
    assert (huge.code, "blocksize must be" in huge.text) == (2, True)
    assert '"shape" is missing' in check("gemm_4bit", inputs, outputs).text


def test_ids_are_exact_except_at_a_near_tie(check):
    def code(logits, ids):
        logits, ids = torch.tensor([logits]), torch.tensor([ids])
        outputs = {"ids": ids, "weights": logits.softmax(1).topk(ids.numel()).values}
        return check("route", {"logits": logits}, outputs, "--set", f"k={ids.numel()}").code

    assert code([1.0, 0.0, 1.0], [0]) == 0
    assert code([1.0, 0.0, 1.0], [2]) == 1
    assert code([1.0, 0.0, 1.0 - 2**-24], [2]) == 0
    assert code([1.0, 0.0, 1.0 - 2**-24], [1]) == 1
    assert code([1.0, 0.0, 1.0 - 2**-24], [2, 2]) == 1


def test_codes_are_exact_and_the_even_one_is_the_high_nibble(check):
    def code(byte):
        outputs = {"packed": torch.tensor([[byte]], dtype=torch.uint8), "absmax": torch.ones(1)}
        metadata = {"blocksize": "64", "quant_type": "nf4"}
        return check(
            "quantize_4bit", {"w": torch.tensor([[1.0, -0.7]])}, outputs, metadata=metadata
        ).code

    assert [code(0xF1), code(0x1F), code(0xF2)] == [0, 1, 1]


def test_either_fp4_zero_is_right_but_no_other_code(check):
    def code(byte):
        outputs = {"packed": torch.tensor([[byte]], dtype=torch.uint8), "absmax": torch.ones(1)}
        metadata = {"blocksize": "64", "quant_type": "fp4"}
        return check(
            "quantize_4bit", {"w": torch.tensor([[0.0, 1.0]])}, outputs, metadata=metadata
        ).code

    assert [code(0x03), code(0x83), code(0x33), code(0x0B)] == [0, 0, 1, 1]


def test_a_reference_that_is_all_nan_proves_nothing(check):
    nan = torch.full((2, 2), torch.nan)
    outcome = check("linear", {"x": nan, "w": torch.ones(2, 2)}, {"out": nan})
    assert checks(outcome.results) == {"vacuous"}


def test_a_kernel_that_takes_every_allowed_rounding_passes(check):
    """A plain bfloat16 MoE and LM head, as PyTorch code would compute them."""
    x, weights = torch.randn(64, 96).bfloat16(), torch.rand(64, 4)
    gate, up = ((torch.randn(4, 128, 96) / 10).bfloat16() for _ in range(2))
    down = (torch.randn(4, 96, 128) / 10).bfloat16()
    out = torch.zeros_like(x)
    for e in range(4):
        hidden = torch.nn.functional.silu(x @ gate[e].T) * (x @ up[e].T)
        out += (hidden @ down[e].T) * weights[:, e, None].bfloat16()
    inputs = {"x": x, "gate": gate, "up": up, "down": down, "weights": weights}
    outcome = check("moe_ffn", inputs | {"ids": torch.arange(4).repeat(64, 1)}, {"out": out})
    assert outcome.code == 0, outcome.text

    head = {"hidden": x.clone(), "weight": (torch.randn(900, 96) / 3).bfloat16()}
    rest = {"labels": torch.randint(900, (64,)), "temperature": torch.rand(64) + 0.5}
    hidden, weight = (tensor.clone().requires_grad_() for tensor in head.values())
    logprobs = ((hidden @ weight.T) / rest["temperature"][:, None]).log_softmax(-1)
    picked = logprobs.gather(1, rest["labels"][:, None])[:, 0]
    entropy = -(logprobs.exp() * logprobs).sum(-1)
    outcome = check(
        "lm_head", head | rest, {"logprobs": picked.detach(), "entropy": entropy.detach()}
    )
    assert outcome.code == 0, outcome.text

    grad = torch.randn(64)
    picked.backward(grad)
    gradients = {"grad_hidden": hidden.grad, "grad_weight": weight.grad}
    outcome = check("lm_head_backward", head | rest | {"grad": grad}, gradients)
    assert outcome.code == 0, outcome.text


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"w": torch.zeros(48, 7).bfloat16()}, '"w" must have the shape [N, K]'),
        ({"w": torch.zeros(48, 512)}, '"w" must hold bfloat16, not float32'),
        ({"ww": torch.zeros(1)}, 'did you mean "w"?'),
    ],
)
def test_inputs_that_do_not_fit_the_op_exit_2(check, change, words):
    outcome = check("linear", operands() | change, {"out": torch.zeros(32, 48).bfloat16()})
    assert outcome.code == 2
    assert words in outcome.text


def test_a_case_reads_its_inputs_from_files_beside_it(project, dump):
    inputs = operands()
    dump("whole.safetensors", **inputs)
    dump("model.safetensors", **{"layers.0.weight": inputs["w"]})
    named = {
        "x": "../whole.safetensors",
        "w": {"file": "../model.safetensors", "tensor": "layers.0.weight"},
    }
    project.write(
        {"name": "dump", "op": "linear", "inputs": "../whole.safetensors"},
        {"name": "named", "op": "linear", "inputs": named},
        {"name": "absent", "op": "linear", "inputs": "absent.safetensors"},
    )
    outcome = project("run")
    assert (outcome.code, outcome.statuses) == (2, ["new", "new", "error"])
    assert outcome.results[0]["input_hash"] == outcome.results[1]["input_hash"]
    assert "absent.safetensors" in outcome.text


def test_a_misspelt_option_in_the_metadata_is_not_judged_as_its_default(check):
    inputs = {"logits": torch.randn(4, 8), "k": torch.tensor(2)}
    weights, ids = inputs["logits"].softmax(-1).topk(2)
    outputs = {"ids": ids, "weights": weights}
    assert check("route", inputs, outputs, metadata={"format": "pt"}).code == 0
    outcome = check("route", inputs, outputs, metadata={"renormalise": "True"})
    assert outcome.code == 2
    assert 'did you mean "renormalize"' in outcome.text


def test_small_inputs_that_imply_terabytes_are_refused(check):
    inputs = {name: torch.ones(1, 1, 1 << 20, 1).half() for name in "qkv"}
    outcome = check("attention", inputs, {"out": inputs["q"]})
    assert outcome.code == 2
    assert "more than half of this machine's memory" in outcome.text


def test_a_second_result_is_refused_by_name_and_a_stray_tensor_is_named(project, dump):
    inputs = operands()
    out = inputs["x"] @ inputs["w"].T
    check = ["check", "linear", "--inputs", dump("in.st", **inputs), "--outputs"]
    for name in ("out", "bad"):
        np.save(project.folder / name, out.view(torch.int16).numpy())
    outcome = project(*check, "out.npy", "--outputs", "bad.npy")
    assert outcome.code == 2 and "bad.npy" in outcome.text and "PASS" not in outcome.text
    outcome = project(*check, dump("both.st", out=out, other=out * 2))
    assert outcome.code == 0
    assert "Not judged: the tensors other" in outcome.text
    assert f"Judged {out.numel()} output elements" in outcome.text
    misnamed = project("check", "linear", "--inputs", dump("all.st", result=out, **inputs))
    assert misnamed.code == 2 and "no tensor named result" in misnamed.text


@pytest.mark.parametrize("indexed", [False, True])
def test_a_folder_of_safetensors_is_read_for_the_tensors_that_are_asked_for(project, dump, indexed):
    (project.folder / "model").mkdir()
    x, w = operands().values()
    unused = {
        "counts": torch.zeros(3, dtype=torch.uint16),
        "scales": torch.zeros(3, dtype=torch.uint8).view(torch.float8_e8m0fnu),
        "nibbles": torch.zeros(3, dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
        "phases": torch.zeros(3, dtype=torch.complex64),
    }
    dump("model/a.safetensors", x=x, **unused)
    dump("model/b.safetensors", w=w, out=x @ w.T)
    for stray in ("._x.npy", "._a.safetensors"):
        (project.folder / "model" / stray).write_bytes(b"\0\5\26\7")
    if indexed:
        dump("model/consolidated.safetensors", x=x, w=w)
        index = {"weight_map": {"x": "a.safetensors", "w": "b.safetensors"}}
        (project.folder / "model/model.safetensors.index.json").write_text(json.dumps(index))
    assert project("check", "linear", "--inputs", "model").code == 0
    named = {"x": "../model", "w": {"file": "../model", "tensor": "w"}}
    project.write(
        {"name": "whole", "op": "linear", "inputs": "../model"},
        {"name": "named", "op": "linear", "inputs": named},
    )
    assert project("run").statuses == ["new", "new"]


@pytest.mark.parametrize("name", ["in.pt", "in.safetensors", "in.npy"])
def test_a_file_of_another_kind_is_called_what_it_is(project, name):
    def complaint():
        outcome = project("check", "softmax", "--inputs", f"x={name}")
        assert outcome.code == 2
        return outcome.text

    for zipped in (True, False):
        torch.save(operands(), project.folder / name, _use_new_zipfile_serialization=zipped)
        assert "torch.save" in complaint() and "save_file" in complaint()
    (project.folder / name).write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    assert "git lfs pull" in complaint()

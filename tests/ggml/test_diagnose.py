"""`guardbit diagnose` on a small mixture of experts."""

import subprocess

import pytest
from conftest import GGML, run_exported
from models import LARGE_LAYER, write_moe

PROMPT = ("--prompt", "Hello there, world", "--new-tokens", 2)


def test_one_large_activation_is_traced_to_its_node(guardbit, tmp_path):
    run = guardbit("diagnose", write_moe(tmp_path / "moe.gguf", large=True), *PROMPT)
    assert run.code == 1
    assert run.text.startswith(f"KERNEL MUL_MAT_ID in ffn_moe_down-{LARGE_LAYER} ")
    assert "past float16's 65504" in run.text
    assert "the output is lost; with only this node's calls replaced, 0% off" in run.text
    assert "ffn_moe_down" in (tmp_path / "reports/latest/diagnosis.html").read_text()
    (bundle,) = (tmp_path / "reports/latest/repro").iterdir()
    assert run_exported(tmp_path, bundle).returncode == 1


def test_without_it_the_model_is_clean(guardbit, tmp_path):
    model = write_moe(tmp_path / "MOE.GGUF", large=False)
    run = guardbit("diagnose", "--device", "ggml:CPU", model, *PROMPT)
    assert (run.code, run.text[:5]) == (0, "CLEAN")
    assert "Watching keeps the backend from fusing nodes" in run.text
    assert "SUM_ROWS (4)" in run.text


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("routing", "KERNEL ARGSORT in ffn_moe_argsort-0 cause in row 0, it chose"),
        ("fusion", "CLEAN but a run with fused nodes gives another output"),
    ],
)
def test_planted_faults_keep_a_model_from_passing(guardbit, planted, tmp_path, fault, words):
    model = write_moe(tmp_path / "moe.gguf", large=False)
    run = guardbit("diagnose", model, *PROMPT, **planted(fault))
    assert run.code != 0
    assert run.text.startswith(words)


def test_a_model_whose_weights_cannot_be_decoded_does_not_pass(guardbit, tmp_path):
    model = write_moe(tmp_path / "moe.gguf", large=False)
    quantize = [GGML / "bin/llama-quantize", "--pure", model, tmp_path / "q3.gguf", "Q3_K_S"]
    subprocess.run(quantize, check=True, capture_output=True)
    run = guardbit("diagnose", "q3.gguf", *PROMPT)
    assert run.code != 0
    assert "products could not be judged, so it has not passed" in run.text


def test_the_nodes_are_held_to_the_contract(guardbit, tmp_path):
    strict = tmp_path / "strict.json"
    strict.write_text('{"format_version": 1, "rules": []}')
    model = write_moe(tmp_path / "moe.gguf", large=False)
    run = guardbit("diagnose", model, *PROMPT, GUARDBIT_GGML_CONTRACT=strict)
    assert run.text.startswith("KERNEL MUL_MAT in Qcur-0 ")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("absent.gguf", *PROMPT), "there is no file"),
        (("text.gguf", *PROMPT), "no GGUF file"),
        (("text.gguf",), "needs a --prompt"),
        (("text.gguf", "--device", "cuda", *PROMPT), "such as ggml:CPU"),
        (("text.gguf", "--device", "ggml:Nothing", *PROMPT), "there is no device"),
    ],
)
def test_a_bad_request_is_explained(guardbit, tmp_path, arguments, words):
    (tmp_path / "text.gguf").write_text("Not a model.")
    run = guardbit("diagnose", *arguments)
    assert (run.code, words in run.text) == (2, True)

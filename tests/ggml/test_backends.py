"""The CPU and Vulkan backends, on many seeds and on a real model."""

import subprocess

import pytest
from conftest import GGML, command_in, run_exported
from models import LARGE_LAYER, write_moe, write_smol

DEVICES = ["ggml:CPU", "ggml:Vulkan0"]


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smol")
    quantize = [GGML / "bin/llama-quantize", write_smol(folder / "f16.gguf"), folder / "q4.gguf"]
    subprocess.run([*quantize, "Q4_K_M"], check=True, capture_output=True)
    return folder / "q4.gguf"


def test_the_default_cases_find_where_vulkan_changes_path(guardbit, tmp_path):
    run = guardbit("run", "--device", "ggml:Vulkan0")
    assert run.code == 0
    followed = [result for result in run.results if result["bundle"]]
    experts = next(result for result in followed if result["op"] == "ggml_mul_mat_id")
    assert experts["cause"]["message"].startswith('"x" reaches 7e+04')
    assert "fails from 9 tokens; 8 pass" in experts["shrunk"]
    for result in followed:
        assert run_exported(tmp_path, result["bundle"]).returncode != 0


@pytest.mark.parametrize("device", DEVICES)
def test_twenty_seeds_pass(tmp_path, device):
    for seed in range(1, 21):
        run = command_in(tmp_path)("run", "--device", device, "--seed", seed, "--shrink-seconds", 0)
        assert run.code == 0, run.text


@pytest.mark.parametrize("device", DEVICES)
def test_a_real_model_is_clean(guardbit, smol, device):
    prompt = "The capital of France is Paris, and the capital of Italy is"
    run = guardbit("diagnose", smol, "--device", device, "--prompt", prompt, "--new-tokens", 2)
    assert (run.code, "Not judged" in run.text) == (0, False), run.text


def test_a_large_activation_is_traced_on_vulkan(guardbit, tmp_path):
    model = write_moe(tmp_path / "moe.gguf", large=True)
    run = guardbit("diagnose", model, "--device", "ggml:Vulkan0", "--prompt", "Hello there, world")
    assert run.text.startswith(f"KERNEL MUL_MAT_ID in ffn_moe_down-{LARGE_LAYER} ")
    assert "fails from 9 tokens; 8 pass" in run.text

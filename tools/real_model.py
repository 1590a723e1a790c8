"""Verifies the kernels on distilgpt2's weights and activations, downloaded from Hugging Face."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import bitsandbytes as bnb
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
TEXT = (
    "A floating-point number keeps only a few digits, so every step of a long sum rounds a little. "
    "Most of those errors cancel, and the ones that do not are worth finding."
)
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
LAYER = "transformer.h.2.mlp.c_proj"
TIMEOUT = 600

Case = dict[str, Any]


def save(path: Path, metadata: dict[str, str] | None = None, **tensors: torch.Tensor) -> str:
    save_file(
        {name: t.detach().contiguous().clone() for name, t in tensors.items()}, path, metadata
    )
    return path.name


def activations_cases(out: Path, folder: str, tokens: torch.Tensor) -> list[Case]:
    inputs = {"model": folder, "tokens": save(out / "tokens.safetensors", tokens=tokens)}
    case = {
        "name": "distilgpt2",
        "op": "activations",
        "inputs": inputs,
        "arguments": {"hook": ["blocks.0.attn.hook_z", "blocks.5.hook_resid_post"]},
    }
    return [case, case | {"options": {"autocast": True}, "expect": {"engaged": True}}]


def capture_cases(out: Path, states: list[torch.Tensor]) -> list[Case]:
    """Captures a layer's own output and the residual stream that it is added to."""
    residual, hidden = states[2][0], (states[3] - states[2])[0]
    tokens, width = hidden.shape
    cases = []
    for name, dtype in DTYPES.items():
        file = save(
            out / f"capture-{name}.safetensors",
            {"slot": "1"},
            buffer=torch.zeros(tokens + 3, 3 * width, dtype=dtype),
            hidden=hidden.bfloat16(),
            residual=residual,
        )
        cases.append({"name": f"distilgpt2-{name}", "op": "capture_copy", "inputs": file})
    return cases


def lm_head_cases(
    out: Path, weight: torch.Tensor, hidden: torch.Tensor, tokens: torch.Tensor
) -> list[Case]:
    labels = torch.cat([tokens[0, 1:], torch.tensor([-100])])
    cases = []
    for name, dtype in DTYPES.items():
        file = save(
            out / f"lm-head-{name}.safetensors",
            hidden=hidden[0].to(dtype),
            weight=weight.to(dtype),
            labels=labels,
            temperature=torch.ones(len(labels)),
            grad=torch.full((len(labels),), 1 / len(labels)),
        )
        inputs = dict.fromkeys(["hidden", "weight", "labels", "temperature"], file)
        case = {"name": f"distilgpt2-{name}", "op": "lm_head", "inputs": inputs}
        cases.append(case | {"options": {"chunk_size": ["disabled", "auto"]}})
        if name == "bf16":
            backward = {"op": "lm_head_backward", "inputs": file, "options": {"chunk_size": "auto"}}
            cases.append(case | backward)
    return cases


def gemm_4bit_cases(out: Path, layer: Any, rows: torch.Tensor) -> list[Case]:
    """Has bitsandbytes quantise one of GPT-2's layers, and save it under its own keys."""
    weight = layer.weight.T.contiguous().bfloat16()
    cases = []
    for quant_type in ("nf4", "fp4"):
        for nested in (False, True):
            settings = {"quant_type": quant_type, "compress_statistics": nested}
            quantised = bnb.nn.Linear4bit(weight.shape[1], weight.shape[0], **settings)
            quantised.weight = bnb.nn.Params4bit(weight, requires_grad=False, **settings)
            quantised.bias = torch.nn.Parameter(layer.bias.bfloat16())
            name = f"{quant_type}-{'nested' if nested else 'plain'}"
            state = quantised.to("cpu").state_dict(prefix=f"{LAYER}.")
            checkpoint = save(out / f"{name}.safetensors", None, **state)
            for count in (1, len(rows)):
                inputs = {
                    "a": save(out / f"rows-{count}.safetensors", a=rows[-count:].bfloat16()),
                    "packed": {"file": checkpoint, "tensor": f"{LAYER}.weight"},
                    "bias": {"file": checkpoint, "tensor": f"{LAYER}.bias"},
                }
                cases.append(
                    {"name": f"distilgpt2-{name}-M={count}", "op": "gemm_4bit", "inputs": inputs}
                )
    return cases


def agrees_with_transformers(
    build: Path, out: Path, folder: str, tokens: torch.Tensor, states: list[torch.Tensor]
) -> bool:
    """Holds transformers' hidden states to the reference that the kernel is held to."""
    torch.ops.load_library(str(build / "libguardbit_kernels.so"))
    model = torch.ops.guardbit.load_gpt2(folder, "cpu")
    agreed = True
    for layer in (0, 4):  # The last hidden state has been through the final norm.
        hook = f"blocks.{layer}.hook_resid_post"
        theirs = states[layer + 1]
        ours = torch.ops.guardbit.activations(model, tokens, hook)
        distance = ((ours - theirs).norm() / theirs.norm()).item()
        print(
            f"{hook}: the kernel and transformers differ by {distance:.1e} of its norm", flush=True
        )
        dump = out / f"transformers-{layer}.safetensors"
        save(dump, {"hook": hook, "model": folder}, tokens=tokens, out=theirs)
        agreed &= guardbit(build, "check", "activations", "--inputs", dump, "--outputs", dump)
    return agreed


def guardbit(build: Path, *arguments: str | Path) -> bool:
    return subprocess.run([build / "guardbit", *arguments], check=False).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds the guardbit command")
    parser.add_argument("out", type=Path, help="a folder for the tensors, cases and results")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    files = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.json", "merges.txt"]
    folder = snapshot_download(MODEL, allow_patterns=files)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    tokens = AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt").input_ids
    layer = model.get_submodule(LAYER)
    layer_inputs: list[torch.Tensor] = []
    layer.register_forward_pre_hook(lambda _, inputs: layer_inputs.append(inputs[0][0]))
    torch.set_grad_enabled(False)
    states = list(model(tokens, output_hidden_states=True).hidden_states)

    cases = [
        *activations_cases(args.out, folder, tokens),
        *capture_cases(args.out, states),
        *lm_head_cases(args.out, model.lm_head.weight, states[-1], tokens),
        *gemm_4bit_cases(args.out, layer, layer_inputs[0]),
    ]
    file = args.out / "cases.json"
    document = {"format_version": 1, "cases": [case | {"timeout": TIMEOUT} for case in cases]}
    file.write_text(json.dumps(document, indent=1))

    agreed = agrees_with_transformers(args.build, args.out, folder, tokens, states)
    folders = ["--out", args.out / "results", "--baselines", args.out / "baselines"]
    passed = guardbit(args.build, "run", file, "--verbose", "--device", args.device, *folders)
    return 0 if agreed and passed else 1


if __name__ == "__main__":
    sys.exit(main())

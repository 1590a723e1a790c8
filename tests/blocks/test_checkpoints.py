"""A case takes a quantised weight by name from a checkpoint."""

import json
import os
import struct
import subprocess
from pathlib import Path

import guardbit
import pytest
import torch
from safetensors.torch import save_file

torch.manual_seed(0)
PROGRAM = Path(os.environ.get("GUARDBIT_BUILD", Path(__file__).parents[2] / "build"), "guardbit")
W = torch.randn(136, 256) / 16
KERNEL = """
import json, pathlib, sys
sys.path.insert(0, {folder!r})
import products

def kernel(*arguments):
    pathlib.Path("formats.txt").open("a").write(arguments[5] + "\\n")
    return products.product(*arguments)
"""


def words(*shape):
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)


def quantized(format, *names, **settings):
    return dict(zip(names, guardbit.quantize(W, format, **settings), strict=True))


def int4(codes, groups):
    return {
        ".qweight": codes,
        ".scales": torch.rand(groups, 136).half() / 64,
        ".qzeros": words(groups, 17),
    }


BLOCKS, EXPONENTS = guardbit.quantize(W, "mxfp4")
LAYERS = {
    "deepseek_weights": quantized("deepseek_weights", ".weight", ".weight_scale_inv"),
    "fp8_tensor": quantized("fp8_tensor", ".weight", ".weight_scale"),
    "fp8_channel": quantized("fp8_channel", ".weight", ".weight_scale"),
    "int8_channel": quantized("int8_channel", ".weight", ".weight_scale"),
    "mxfp8": quantized("mxfp8", ".weight", ".weight_scale"),
    "mxfp4": {"_blocks": BLOCKS.view(136, 8, 16), "_scales": EXPONENTS},
    "nvfp4": quantized("nvfp4", ".weight", ".weight_scale", tensor_scale=0.01)
    | {".weight_scale_2": torch.tensor(0.01)},
    "nvfp4_compressed": quantized(
        "nvfp4_compressed", ".weight_packed", ".weight_scale", tensor_scale=100
    )
    | {".weight_global_scale": torch.tensor([100.0])},
    "int4_compressed": quantized("int4_compressed", ".weight_packed", ".weight_scale")
    | {".weight_shape": torch.tensor(W.shape)},
    "gptq block=1x64": int4(words(32, 136), 4) | {".g_idx": torch.randperm(256).int() // 64},
    "awq": int4(words(256, 17), 2),
}


def gguf(blocks, type=2, shape=(256, 136)):
    def text(name):
        return struct.pack("<Q", len(name)) + name

    head = b"GGUF" + struct.pack("<IQQ", 3, 1, 2)
    head += text(b"tokens") + struct.pack("<IIQ", 9, 8, 2) + text(b"a") + text(b"bc")
    head += text(b"general.alignment") + struct.pack("<II", 4, 64)
    head += text(b"layer") + struct.pack("<I2qIQ", 2, *shape, type, 64)
    return head + bytes(-len(head) % 64 + 64) + blocks.numpy().tobytes()


Q4_0 = gguf(guardbit.quantize(W, "q4_0")[0])


def run(folder, weights, kernel="aten::linear", *more):
    """`weights` has the file of each layer, and the name of its tensor."""
    save_file({"x": torch.randn(4, 256).half()}, folder / "x.safetensors")
    usual = {"op": "quantized_linear", "kernel": kernel, "arguments": {"dtype": "f16"}}
    cases = [
        usual | {"name": f"w{i}", "inputs": {"x": "x.safetensors", "w": {"file": f, "tensor": t}}}
        for i, (f, t) in enumerate(weights)
    ]
    (folder / "cases.json").write_text(json.dumps({"format_version": 1, "cases": cases}))
    command = [PROGRAM, "run", "cases.json", *more]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return done.returncode, " ".join((done.stdout + done.stderr).split())


def test_each_layout_is_recognised(tmp_path):
    layers = {
        f"layers.{i}{part}": x.contiguous()
        for i, layer in enumerate(LAYERS.values())
        for part, x in layer.items()
    }
    save_file(layers, tmp_path / "model.safetensors")
    (tmp_path / "model.gguf").write_bytes(Q4_0)
    (tmp_path / "mine.py").write_text(KERNEL.format(folder=str(Path(__file__).parent)))
    weights = [("model.safetensors", f"layers.{i}.weight") for i in range(len(LAYERS))]
    code, text = run(tmp_path, [*weights, ("model.gguf", "layer")], "kernel", "--load=mine.py")
    assert code == 0, text
    assert {*(tmp_path / "formats.txt").read_text().splitlines()} == {*LAYERS, "q4_0"}


@pytest.mark.parametrize(
    ("layer", "change", "message"),
    [
        ("awq", {".qzeros": None}, '"layer.qzeros" is missing'),
        ("awq", {".qzeros": words(3, 17)}, "zero points"),
        ("awq", {".scales": torch.ones(0, 0)}, "cannot have the shape"),
        ("gptq block=1x64", {".g_idx": torch.arange(256)}, "numbers from 0 to 3"),
        ("nvfp4", {".weight_scale_2": None}, '"layer.weight_scale_2" is missing'),
        ("mxfp4", {"_scales": EXPONENTS[:100]}, "but they are [100, 8]"),
        ("int4_compressed", {".weight_shape": torch.tensor([136, 300])}, "300 codes"),
    ],
)
def test_an_inconsistent_layer_is_refused(tmp_path, layer, change, message):
    parts = {"layer" + part: x for part, x in (LAYERS[layer] | change).items() if x is not None}
    save_file(parts, tmp_path / "model.safetensors")
    code, text = run(
        tmp_path,
        [("model.safetensors", "layer")],
        "zoo::awq_plain",
        f"--load={PROGRAM.parent}/libguardbit_zoo.so",
    )
    assert code == 2
    assert "model.safetensors" in text
    assert message in text


@pytest.mark.parametrize(
    ("data", "tensor", "message"),
    [
        (Q4_0[:-1], "layer", "cut short"),
        (Q4_0[:70], "layer", "cut short"),
        (Q4_0, "layr", 'did you mean "layer"'),
        (Q4_0[:4] + struct.pack(">I", 3) + Q4_0[8:], "layer", "little-endian"),
        (Q4_0[:16] + struct.pack("<Q", 2**60) + Q4_0[24:], "layer", "damaged"),
        (gguf(torch.zeros(1), type=10), "layer", "type 10"),
        (gguf(torch.zeros(1), shape=(100, 1)), "layer", "cannot be q4_0"),
        (gguf(torch.zeros(1), shape=(2**20, 2**10)), "layer", "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_gguf_file_is_refused(tmp_path, data, tensor, message):
    (tmp_path / "model.gguf").write_bytes(data)
    code, text = run(
        tmp_path,
        [("model.gguf", tensor)],
        "zoo::q4_0_plain",
        f"--load={PROGRAM.parent}/libguardbit_zoo.so",
    )
    assert code == 2
    assert "model.gguf" in text
    assert message in text

"""Writes valid files for each reader, for the fuzzer to start from. Usage: seeds.py FOLDER"""

import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file

ROOT = Path(__file__).resolve().parents[2]
BUNDLE = ROOT / "tests/formats/bundle-1.safetensors"


def dumps():
    x = torch.ones(2, 4)
    heads = x.reshape(1, 1, 2, 4)
    ids = torch.zeros(2, dtype=torch.int64)
    packed = {"packed": torch.zeros(4, 1, dtype=torch.uint8), "absmax": torch.ones(1)}
    quantised = {"shape": "[2, 4]", "blocksize": "32", "quant_type": "nf4"}
    yield {"x": x, "w": x, "out": x[:, :2]}, {"strides": '{"x":{"strides":[1,2],"offset":1}}'}
    yield {"x": x, "weight": x[0], "bias": x[0], "out": x}, {"eps": "1e-5"}
    yield {"q": heads, "k": heads, "v": heads, "mask": x[:, :2].bool(), "out": heads}, None
    yield {"a": x, "out": x[:, :2]} | packed, quantised
    yield {"out": x} | packed, quantised | {"dtype": "float32"}
    yield {"w": x} | packed, quantised
    yield (
        {"codes": x[:, :2].byte(), "scales": x[:, :1].byte(), "out": x},
        {"format": "mxfp4", "dtype": "f32"},
    )
    yield {"x": x, "codes": x.char(), "scales": x[:, :1]}, {"format": "int8_token"}
    yield {"x": x, "out": x.half()}, {"dtype": "f16"}
    yield {"buffer": x, "hidden": x[:, :2], "out": x}, {"slot": "1"}
    yield {"logits": x, "ids": ids[:, None], "weights": x[:, :1]}, {"k": "1", "scoring": "sigmoid"}
    yield {"h": x[:, None], "w": x[None], "ids": ids[:, None], "out": x[:, None, :2]}, None
    results = {"logprobs": x[:, 0], "entropy": x[:, 0]}
    yield {"hidden": x, "weight": x, "labels": ids, "temperature": x[:, 0]} | results, None


def main(folder):
    for reader in ("dump", "npy", "gguf", "bundle", "description", "cases"):
        (folder / reader).mkdir(parents=True, exist_ok=True)
    for number, (tensors, metadata) in enumerate(dumps()):
        dense = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
        save_file(dense, folder / f"dump/{number}", metadata)
    np.save(folder / "npy/c.npy", np.ones((2, 3), ">f2"))
    np.save(folder / "npy/f.npy", np.ones((2, 3, 2), "i8", order="F"))
    head = b"GGUF" + struct.pack("<IQQQcIIQQc", 3, 1, 1, 1, b"k", 9, 8, 1, 1, b"v")
    head += struct.pack("<QcI2qIQ", 1, b"w", 2, 32, 2, 2, 0)
    (folder / "gguf/0").write_bytes(head + bytes(-len(head) % 32 + 36))
    shutil.copy(BUNDLE, folder / "bundle")
    with safe_open(BUNDLE, "pt") as file:
        (folder / "description/0").write_text(file.metadata()["guardbit"])
    for file in (ROOT / "cases").glob("*.json"):
        shutil.copy(file, folder / "cases")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

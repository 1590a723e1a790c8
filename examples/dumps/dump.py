"""Stands for any program that can save its tensors, for `guardbit check` to judge."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

random = np.random.default_rng(0)
x = random.standard_normal((32, 512)).astype(np.float16)
w = random.standard_normal((48, 512)).astype(np.float16)
out = (x.astype(np.float32) @ w.astype(np.float32).T).astype(np.float16)
hurried = (x[:, None] * w).cumsum(-1)[..., -1]  # Adds up in float16.

save_file({"x": x, "w": w}, "inputs.safetensors")
save_file({"out": out}, "out.safetensors")

Path("inputs").mkdir(exist_ok=True)
np.save("inputs/x.npy", x)
np.save("inputs/w.npy", w)
np.save("out.npy", out)
np.save("hurried.npy", hurried)

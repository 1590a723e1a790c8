"""The time of a verdict on a quantised product, as a ratio to that on `linear`.

python tests/blocks/cost.py [ROWS...]
"""

import sys
import time

import guardbit
import torch
from products import PAIRS, product

SIZE, BF16 = 4096, torch.bfloat16


def seconds(out, op, inputs):
    def once():
        start = time.perf_counter()
        guardbit.judge(out, op=op, inputs=inputs).raise_if_failed()
        return time.perf_counter() - start

    return min(once() for _ in range(1 if len(out) > 1000 else 5))


def generated_inputs(rows, **supports):
    """Those of the first bundled case, at this size."""
    seen = []

    def spy(*arguments):
        seen.extend(x.clone() if isinstance(x, torch.Tensor) else x for x in arguments)
        raise KeyboardInterrupt

    try:
        guardbit.verify(
            spy,
            op="quantized_linear",
            dtype=BF16,
            supports={"M": rows, "N": SIZE, "K": SIZE, **supports},
        )
    except KeyboardInterrupt:
        return seen


def main(*all_rows):
    dynamic = {
        "x_format": "deepseek_activations",
        "w_format": "deepseek_weights",
        "quantizes_x": True,
    }
    for rows in map(int, all_rows or (1, 128, SIZE)):
        x, w = torch.randn(rows, SIZE, dtype=BF16), torch.randn(SIZE, SIZE, dtype=BF16)
        out = (x.float() @ w.float().T).to(BF16)
        for supports in [*({"x_format": x, "w_format": w} for x, w in PAIRS), dynamic]:
            inputs = generated_inputs(rows, **supports)
            own = seconds(product(*inputs), "quantized_linear", inputs)
            plain = seconds(out, "linear", (x, w))
            print(
                f"M={rows} {[*supports.values()]}: {own:.3f} s, {own / plain:.2f} times", flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])

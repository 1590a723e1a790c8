"""Plants faults behind random conditions, and counts how many a search finds.

    python tests/search/conditions.py FIRST_SEED COUNT [python|traced|compiled ...]

GUARDBIT_UNGUIDED=1 turns guidance off.
"""

import collections
import math
import os
import random
import sys
import tempfile
from pathlib import Path

import guardbit
import torch

KINDS = ["window", "remainder", "two sizes", "stride", "index", "scalar", "call"]
FORMS = ["python", "traced", "compiled"]
OPS = {"index": "expert_matmul", "scalar": "rms_norm"}
ANY = 10**9


def linear(x, w):
    return (x.float() @ w.float().T).to(x.dtype)


def rms_norm(x, weight, eps):
    wide = x.float()
    return (wide * (wide.square().mean(-1, True) + eps).rsqrt() * weight).to(x.dtype)


def expert_matmul(h, w, ids):
    out = (w[ids.clamp(min=0).long()].float() @ h[..., None])[..., 0]
    return out.where(ids[..., None] >= 0, 0)


ARGUMENTS = {"linear": "x, w", "rms_norm": "x, weight, eps", "expert_matmul": "h, w, ids"}
QUANTITIES = {"M": "x.size(0)", "N": "w.size(0)", "K": "x.size(1)", "eps": "eps", "call": "calls"}
for name in "xw":
    QUANTITIES[f"{name}_gap"] = f"({name}.stride(0) - {name}.size(1))"
    QUANTITIES[f"{name}_step"] = f"{name}.stride(1)"


def example(op):
    torch.manual_seed(0)
    if op == "rms_norm":
        return torch.randn(8, 64), torch.randn(64), 1e-6
    if op == "expert_matmul":
        return torch.randn(6, 2, 16), torch.randn(4, 12, 16), torch.randint(4, (6, 2))
    return torch.randn(16, 64), torch.randn(32, 64)


def condition(seed):
    """Its kind, and terms (quantity, modulus, low, high) that must all hold."""
    draw = random.Random(seed)
    kind = KINDS[seed % len(KINDS)]

    def spread(low, high):
        return math.exp(draw.uniform(math.log(low), math.log(high)))

    def remainder(quantity, most):
        modulus = round(spread(3, most))
        rest = draw.randrange(modulus)
        return quantity, modulus, rest, rest

    def at_least(quantity, low, high):
        return quantity, 0, round(spread(low, high)), ANY

    size, other = draw.sample("MNK", 2)
    tensor = draw.choice("xw")
    low, step, call = round(spread(8, 8192)), draw.choice([0, 3, 4, 5, 8]), round(spread(5, 5000))
    eps, index = spread(1e-8, 0.3), round(spread(1, 256))
    choices = {
        "window": [[(size, 0, low, low + int(low * spread(1 / 64, 1 / 4)))]],
        "remainder": [[remainder(size, 128), at_least(size, 1, 1024)]],
        "two sizes": [
            [at_least(size, 8, 512), at_least(other, 8, 512)],
            [remainder(size, 16), at_least(other, 8, 2048)],
        ],
        "stride": [
            [(f"{tensor}_step", 0, step, step)],
            [at_least(f"{tensor}_gap", 1, 1024), remainder(f"{tensor}_gap", 32)],
        ],
        "index": [[("id", 0, index, index)]],
        "scalar": [[("eps", 0, eps, 3 * eps)]],
        "call": [[("call", 0, call, call)], [("call", 0, call, ANY)]],
    }
    return kind, draw.choice(choices[kind])


def in_python(op, terms):
    tests = [
        f"(ids == {low}).any()"
        if quantity == "id"
        else f"{low} <= {QUANTITIES[quantity]}{f' % {modulus}' * bool(modulus)} <= {high}"
        for quantity, modulus, low, high in terms
    ]
    scope = {"sound": globals()[op], "calls": 0, "__name__": "planted"}
    exec(
        f"""def kernel({ARGUMENTS[op]}):
            global calls
            calls += 1
            out = sound({ARGUMENTS[op]}).contiguous()
            if {" and ".join(tests) or False} and out.numel():
                out.view(-1)[-1] += (out.view(-1)[-1].abs() + 1) / 4
            return out""",
        scope,
    )
    return scope["kernel"]


def compiled(op, terms):
    build = Path(os.environ.get("GUARDBIT_BUILD", Path(__file__).parents[2] / "build"))
    torch.ops.load_library(build / "libconditional_faults.so")
    torch.ops.conditional.clear()
    for term in terms:
        torch.ops.conditional.require(*term)
    return f"conditional::{op}"


def verify(form, op, terms, **settings):
    kernel = (compiled if form == "compiled" else in_python)(op, terms)
    what = {"op": op, "dtype": torch.bfloat16}
    if form == "traced":
        what = {"reference": globals()[op], "inputs": example(op)}
    with tempfile.TemporaryDirectory() as out:
        return guardbit.verify(kernel, **what, out=out, shrink_seconds=0.01, **settings)


def main(first, count, *forms):
    rates = []
    for form in forms or FORMS:
        found = collections.Counter()
        for seed in range(int(first), int(first) + int(count)):
            kind, terms = condition(seed)
            report = verify(form, OPS.get(kind, "linear"), terms, seed=seed, search_seconds=30)
            last = report.searches[-1] if report.searches else None
            by = "listed cases" if not last else "sweep" if last["is_sweep"] else "search"
            found[by if report.verdict == "wrong" else "missed"] += 1
            after = f"{last['tried']} cases, {last['seconds']:.1f} s" if last else ""
            print(form, seed, terms, report.verdict, by, after, flush=True)
        print(f"{form}: {int(count) - found['missed']} of {count}; {dict(found)}", flush=True)
        rates.append(1 - found["missed"] / int(count))
    return 0 if sum(rates) / len(rates) >= 0.95 else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

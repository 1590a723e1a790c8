"""Verifies the audit's kernels through `reference=`, from one random example and named sizes.

    python tests/python/from_one_example.py BUILD [OP...]

The bundled cases play no part, so a fault is found by the variations of that example or not at all.
"""

import sys
import tempfile

import guardbit
import torch
from catalogue_references import REFERENCES
from same_verdicts import audit_kernels, kernel_named, load_audit_kernels

# The axes of each floating-point argument, and the arguments after those.
OPS = {
    "linear": (["M K", "N K"], []),
    "softmax": (["M N"], []),
    "log_softmax": (["M N"], []),
    "rms_norm": (["M N", "N"], [1e-5]),
    "layer_norm": (["M N", "N", "N"], [1e-5]),
}
SIZES = {"M": 8, "N": 64, "K": 128}
DTYPES = torch.bfloat16, torch.float16, torch.float32
# An argument that is no tensor stays as given.
OUT_OF_REACH = {"eps_fixed"}


def fails_from_example(op, kernel, dtype, out):
    axes, others = OPS[op]
    torch.manual_seed(0)
    tensors = [torch.randn([SIZES[axis] for axis in each.split()]).to(dtype) for each in axes]
    return not guardbit.verify(
        kernel,
        reference=REFERENCES[op],
        inputs=[*tensors, *others],
        sizes=dict(enumerate(axes)),
        shrink_seconds=0,
        out=out,
    )


def compare(op, out):
    """How many kernels fail and pass through `op=`, and the names of those that differ."""
    counts, different = {True: 0, False: 0}, []
    for name in audit_kernels(op):
        kernel = kernel_named(name, op)
        by_op = not guardbit.verify(kernel, op=op, shrink_seconds=0, out=out)
        counts[by_op] += 1
        if by_op != any(fails_from_example(op, kernel, dtype, out) for dtype in DTYPES):
            different.append(name)
    return counts[True], counts[False], different


def main(build, *ops):
    load_audit_kernels(build)
    status = 0
    for op in ops or OPS:
        with tempfile.TemporaryDirectory() as out:
            failing, passing, different = compare(op, out)
        print(f"{op}: {failing} fail and {passing} pass; these differ: {different}", flush=True)
        status |= not OUT_OF_REACH.issuperset(different)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

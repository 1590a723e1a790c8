"""Gives each of the audit's kernels a verdict through `op=` and through `reference=`, and compares.

    python tests/python/same_verdicts.py BUILD [OP...]

Both judge the kernel's outputs on the op's bundled cases. A fault that is not in those values, as
one of memory or layout is not, passes both.
"""

import functools
import sys
import tempfile
from pathlib import Path

import guardbit
import torch
from catalogue_references import REFERENCES

NOT_IN_THE_VALUES = (
    *("stride", "offset_ignored", "offsets_in", "pointer", "unwritten", "written", "stale"),
    *("earlier_result", "scratch", "reused", "warning", "_host", "budget", "in_place"),
    *("order_varies", "atomically", "storage_converted"),
)


def load_audit_kernels(build):
    torch.ops.load_library(next(Path(build).glob("libguardbit_zoo.*")))


def audit_kernels(op):
    names = sorted(torch._C._dispatch_get_all_op_names())
    ours = [
        name[5 : -len(op) - 1]
        for name in names
        if name.startswith("zoo::") and name.endswith(f".{op}")
    ]
    return [name for name in ours if not any(word in name for word in NOT_IN_THE_VALUES)]


def kernel_named(name, op):
    kernel = getattr(getattr(torch.ops.zoo, name), op)

    def writing(buffer, *others):
        kernel(buffer, *others)
        return buffer

    return writing if op == "capture_copy" else kernel


def copies(arguments):
    dense = torch.contiguous_format
    return [x.clone(memory_format=dense) if torch.is_tensor(x) else x for x in arguments]


def bundled_calls(op, out):
    """The arguments and options of each case, smallest first."""
    calls = []
    plain = getattr(torch.ops.zoo.plain, op)

    def record(*arguments, **options):
        calls.append((copies(arguments), options))
        return plain(*arguments, **options)

    def record_route(logits, k, scoring="softmax", renormalize=False):
        return record(logits, k, scoring=scoring, renormalize=renormalize)

    supports = {"layouts": "contiguous"}
    guardbit.verify(
        record_route if op == "route" else record, op=op, supports=supports, out=out
    ).raise_if_failed()
    # Each case is called with a decoy first, and twice over.
    real = calls[1::4]
    if op.endswith("_4bit"):  # A graph cannot read floating-point storage as bytes.
        real = [call for call in real if call[0][op == "gemm_4bit"].dtype == torch.uint8]
    return sorted(real, key=lambda call: sum(x.numel() for x in call[0] if torch.is_tensor(x)))


def is_wrong(report):
    return any(finding.check != "vacuous" for finding in report.findings)


def verdicts(op, name, calls, out):
    """Whether `op=` fails the kernel, whether `reference=` does, and the last report of that."""
    kernel = kernel_named(name, op)

    def through_reference(result, arguments, options):
        reference = functools.partial(REFERENCES[op], **options)
        return guardbit.judge(result, reference=reference, inputs=arguments, out=out)

    by_op, passed, report = False, [], None
    for arguments, options in calls:
        result = kernel(*copies(arguments), **options)
        if not is_wrong(guardbit.judge(result, op=op, inputs=arguments, options=options, out=out)):
            passed.append((result, arguments, options))
            continue
        by_op = True
        if is_wrong(report := through_reference(result, arguments, options)):
            return True, True, report
    for call in passed:
        if is_wrong(report := through_reference(*call)):
            return by_op, True, report
    return by_op, False, report


def compare(op, out):
    """How many kernels fail and pass through `op=`, and the names of those that differ."""
    calls = bundled_calls(op, out)
    counts, different = {True: 0, False: 0}, []
    for name in audit_kernels(op):
        by_op, by_reference, report = verdicts(op, name, calls, out)
        counts[by_op] += 1
        if by_op != by_reference:
            different.append(name)
            print(f"{op}/{name}: only {'op' if by_op else 'reference'}= fails it\n{report}")
    return counts[True], counts[False], different


def main(build, *ops):
    load_audit_kernels(build)
    status = 0
    for op in ops or REFERENCES:
        with tempfile.TemporaryDirectory() as out:
            failing, passing, different = compare(op, out)
        print(f"{op}: {failing} fail and {passing} pass; {len(different)} differ", flush=True)
        status |= bool(different)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Measures what the harness itself costs, in time and in memory.

    .deps/bin/python benchmarks/harness.py build/guardbit [GROUP...]

verdict  a verdict on `linear`, beside float64 `linear` and `assert_close`, taking turns
traced   `judge` and `verify` with a reference function
suites   each op's default cases, from Python
growth   ten times the cases, and ten times the tensor size; Linux only
head     a verdict on a 151936-word head, beside the size of its inputs

A missed target is reported, not an error. Memory is the rise of a fresh process's peak. With
OMP_NUM_THREADS=1 the clock is the process's CPU time, which a busy machine disturbs little.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import guardbit
import torch
from torch.nn.functional import linear, scaled_dot_product_attention, silu

RSS_UNIT = 1 if sys.platform == "darwin" else 1024
CLOCK = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
ROUNDS = 11
# Noise, and caches that the larger size outgrows, may add this much to a tenfold cost.
MOST_GROWTH = 12.5
STOCK = ("softmax", "log_softmax", "rms_norm", "layer_norm", "attention", "cast")
OURS = (
    *("capture_copy", "route", "expert_matmul", "moe_ffn", "lm_head", "lm_head_backward"),
    *("gemm_4bit", "quantize_4bit", "dequantize_4bit", "activations"),
)
KERNELS = (
    {"linear": "aten::linear"}
    | {op: f"stock::{op}" for op in STOCK}
    | {op: f"guardbit::{op}" for op in OURS}
)
# Sizes, and the dimension that grows.
GROWING = [
    ("linear", {"M": 64, "N": 2048, "K": 2048}, "M"),
    ("linear", {"M": 64, "N": 2048, "K": 2048}, "N"),
    ("linear", {"M": 64, "N": 2048, "K": 2048}, "K"),
    ("gemm_4bit", {"M": 4, "N": 1024, "K": 2048}, "N"),
    ("softmax", {"M": 64, "N": 8192}, "M"),
    ("softmax", {"M": 64, "N": 8192}, "N"),
    ("lm_head", {"t": 32, "H": 256, "V": 15000}, "V"),
    ("moe_ffn", {"t": 64, "U": 2, "E": 4, "H": 1024, "I": 512}, "t"),
]


@dataclass(frozen=True)
class Cost:
    seconds: float
    command: float
    """Megabytes, as is `worker`."""
    worker: float

    @property
    def megabytes(self) -> float:
        return self.command + self.worker

    def __sub__(self, other: "Cost") -> "Cost":
        return Cost(
            self.seconds - other.seconds, self.command - other.command, self.worker - other.worker
        )


def standing(value: float, limit: float) -> str:
    return f"<= {limit:g} {'met' if value <= limit else 'MISSED'}"


def seconds_of(call: Callable[[], object]) -> float:
    start = CLOCK()
    call()
    return CLOCK() - start


def random(*shape: int, deviation: float = 1) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.bfloat16).normal_(std=deviation)


def kernel(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    """A bfloat16 `linear` that is quick on every CPU."""
    return linear(x.float(), w.float()).bfloat16()


def verdict(_: Path) -> None:
    x, w = random(512, 4096), random(4096, 4096, deviation=1 / 64)
    out = kernel(x, w)
    calls: dict[str, Callable[[], object]] = {
        "peer": lambda: torch.testing.assert_close(out, linear(x.double(), w.double()).bfloat16()),
        "judge": lambda: guardbit.judge(out, op="linear", inputs=(x, w)).raise_if_failed(),
        "verify": lambda: guardbit.verify(kernel, op="linear", inputs=(x, w)).raise_if_failed(),
        "kernel": lambda: kernel(x, w),
    }
    rounds = [{name: seconds_of(call) for name, call in calls.items()} for _ in range(ROUNDS)]
    for name in calls:
        seconds = statistics.median(times[name] for times in rounds)
        ratio = statistics.median(times[name] / times["peer"] for times in rounds)
        target = standing(ratio, 1.2) if name == "judge" else ""
        print(f"linear 512x4096x4096  {name:8}{seconds * 1e3:7.0f} ms  {ratio:5.2f}x {target}")


def traced(_: Path) -> None:
    def swiglu(x: torch.Tensor, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
        return (silu(x.float() @ gate.float().T) * (x.float() @ up.float().T)).to(x.dtype)

    def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return scaled_dot_product_attention(q, k, v, is_causal=True)

    def in_float32(*operands: torch.Tensor) -> torch.Tensor:
        """Quick on every CPU."""
        return attention(*(x.float() for x in operands)).bfloat16()

    inputs = [random(rows, 64) for rows in (16, 48, 48)]
    out = swiglu(*inputs)
    calls = [
        lambda: torch.testing.assert_close(out, swiglu(*inputs)),
        lambda: guardbit.judge(out, reference=swiglu, inputs=inputs).raise_if_failed(),
    ]
    peer, ours = (statistics.median(seconds_of(call) for _ in range(21)) for call in calls)
    ratio = ours / peer
    print(f"judge, SwiGLU  {ours * 1e3:.1f} ms, {ratio:.0f}x the peer {standing(ratio, 10)}")

    inputs, sizes = list(random(3, 2, 4, 32, 64)), dict.fromkeys("qkv", "B H L D")
    start = CLOCK()
    report = guardbit.verify(in_float32, reference=attention, inputs=inputs, sizes=sizes)
    report.raise_if_failed()
    print(
        f"verify, attention with named sizes  {len(report.results)} cases {CLOCK() - start:.1f} s"
    )


def suites(_: Path) -> None:
    for op, name in KERNELS.items():
        start = CLOCK()
        report = guardbit.verify(name, op=op, shrink_seconds=0)
        seconds = CLOCK() - start
        print(f"{op:18}{len(report.results):4} cases {seconds:6.2f} s {standing(seconds, 5)}")


def watch_peaks(process: subprocess.Popen[bytes]) -> dict[int, float]:
    """The peak megabytes of a process and of each child. getrusage gives only the largest."""
    peaks: dict[int, float] = {}
    while process.poll() is None:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            lists = Path(f"/proc/{process.pid}/task").glob("*/children")
            children = [int(pid) for each in lists for pid in each.read_text().split()]
            for pid in process.pid, *children:
                if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
                    peaks[pid] = int(found[1]) * 1024 / 1e6
        time.sleep(0.02)
    return peaks


def seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost_of_run(command: Path, cases: list[dict[str, Any]]) -> Cost:
    """The CPU time and the peak memory of `guardbit run`, its worker included."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "cases.json")
        file.write_text(json.dumps({"format_version": 1, "cases": cases}))
        options = "--device", "cpu", "--baselines", folder, "--out", folder
        # A thread that spins while it waits would count as work.
        env = os.environ | {"OMP_WAIT_POLICY": "passive"}
        start = seconds_of_children()
        run = subprocess.Popen([command, "run", file, *options], stdout=subprocess.DEVNULL, env=env)
        peaks = watch_peaks(run)
    if run.returncode != 0:
        raise subprocess.CalledProcessError(run.returncode, run.args)
    return Cost(seconds_of_children() - start, peaks.pop(run.pid), max(peaks.values()))


def growth(command: Path) -> None:
    def cases(op: str, sizes: dict[str, int], count: int = 1) -> list[dict[str, Any]]:
        same = {"op": op, "dtypes": "bf16", "shapes": sizes, "timeout": 600}
        return [same | {"name": f"case{i}"} for i in range(count)]

    def compare(name: str, before: Cost, after: Cost) -> None:
        ratios = after.seconds / before.seconds, after.megabytes / before.megabytes
        print(
            f"{name:22}{before.seconds:6.2f} to {after.seconds:6.2f} s {ratios[0]:5.1f}x   "
            f"command {before.command:5.1f} to {after.command:5.1f} MB, "
            f"worker {before.worker:5.1f} to {after.worker:5.1f} MB {ratios[1]:5.1f}x   "
            + (standing(max(ratios), MOST_GROWTH) if min(ratios) > 0 else "too noisy to say")
        )

    def cost(op: str, sizes: dict[str, int], count: int) -> Cost:
        return cost_of_run(command, cases(op, sizes, count)) - idle

    least = cases("linear", {"M": 1, "N": 1, "K": 1})
    idle = min((cost_of_run(command, least) for _ in range(3)), key=lambda each: each.seconds)
    for op, sizes, grown in GROWING:
        # One case of the usual size would be lost in the noise of starting up.
        ten = cost(op, sizes, 10)
        larger = cost(op, sizes | {grown: 10 * sizes[grown]}, 1)
        compare(f"{op} {grown}={sizes[grown]}", replace(ten, seconds=ten.seconds / 10), larger)
    small = {"M": 16, "N": 24, "K": 64}
    # The first cases fit in memory that starting up has freed, so these come on top of them.
    first, more, most = (cost("linear", small, 1700 + count) for count in (0, 1700, 17000))
    compare("1700 more cases", more - first, most - first)


def judge_head(tokens: int) -> str:
    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT / 1e6

    hidden, weight = random(tokens, 1024), random(1187, 1024, deviation=1 / 16).repeat(128, 1)
    inputs = hidden, weight, torch.randint(151936, (tokens,)), torch.ones(tokens)
    outputs = torch.ops.guardbit.lm_head(*inputs, chunk_size=1024)
    before = peak()
    seconds = seconds_of(
        lambda: guardbit.judge(outputs, op="lm_head", inputs=inputs).raise_if_failed()
    )
    size = sum(x.nbytes for x in inputs) / 1e6
    return (
        f"lm_head t={tokens} H=1024 V=151936  {seconds:5.1f} s  "
        f"{peak() - before:4.0f} MB for {size:.0f} MB of inputs"
    )


def head(_: Path) -> None:
    for tokens in (16, 64):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            print(fresh.submit(judge_head, tokens).result())


def main() -> None:
    groups = {group.__name__: group for group in (growth, head, verdict, traced, suites)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", type=Path, help="the guardbit executable")
    parser.add_argument("groups", nargs="*", choices=list(groups), metavar="GROUP")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    for name in arguments.groups or groups:
        groups[name](arguments.command.absolute())


if __name__ == "__main__":
    main()

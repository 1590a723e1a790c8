"""Times expert_matmul on CUDA beside `_grouped_mm` alone, the peer of its speed target.

    python3 benchmarks/vs_grouped_mm.py LIBDIR

That peer gets rows that are already sorted and in bf16, and leaves its result sorted. `guardbit
bench` cannot time it, because it accepts only peers whose results match the kernel's.

LIBDIR holds libguardbit_kernels.so and libguardbit_kernels_cuda.so. Every time is the median of
several replays of a CUDA graph, on random data, with weights too large for the L2 cache.
"""

import argparse
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

Call = Callable[[], object]
BF16 = torch.bfloat16


def second_run_us(call: Call) -> float:
    """The device time of a call. A first run keeps the GPU busy while the timed one is queued."""
    start, stop = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    call()
    start.record()
    call()
    stop.record()
    stop.synchronize()
    return float(1000 * start.elapsed_time(stop))


def times_us(*contenders: Sequence[Call]) -> list[float]:
    """The time of one call of each contender. They take turns, so all meet the same clocks."""
    graphs = []
    for calls in contenders:
        calls[0]()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for call in calls:
                call()
        graphs.append(graph)
    samples: list[list[float]] = [[] for _ in contenders]
    for _ in range(9):
        for graph, calls, times in zip(graphs, contenders, samples, strict=True):
            times.append(second_run_us(graph.replay) / len(calls))
    return [statistics.median(times) for times in samples]


def compare(tokens: int, slots: int, w: torch.Tensor) -> None:
    """Prints both times, and our speed as a multiple of the peer's."""
    experts, n, k = w.shape
    h = torch.randn(tokens, slots, k, device=w.device)
    ids = torch.rand(tokens, experts, device=w.device).topk(slots).indices
    sorted_ids, order = ids.flatten().sort()
    every_id = torch.arange(experts, device=w.device)
    ends = torch.searchsorted(sorted_ids, every_id, right=True, out_int32=True)
    rows = h.flatten(0, 1).to(BF16)[order]
    ours, peer = times_us(
        [partial(torch.ops.guardbit.expert_matmul, h, w, ids)] * 4,
        [partial(torch._grouped_mm, rows, w.mT, ends)] * 4,
    )
    sizes = f"t={tokens},U={slots},E={experts},N={n},K={k}"
    print(f"{sizes:<36}{ours:9.1f} us   vs {peer:9.1f} us   {peer / ours:.2f}x", flush=True)


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(description="Times expert_matmul beside _grouped_mm alone.")
    parser.add_argument("libdir", type=Path, help="the folder with guardbit's shared libraries")
    libdir = parser.parse_args().libdir
    if not torch.cuda.is_available():
        print("No CUDA GPU was found, so there is nothing to time.")
        return
    if torch.cuda.get_device_capability() < (8, 0):
        print(f"The target is stated in bf16, which the {torch.cuda.get_device_name()} lacks.")
        return
    for name in ("libguardbit_kernels.so", "libguardbit_kernels_cuda.so"):
        if not (libdir / name).is_file():
            parser.error(f"{libdir} has no {name}")
        torch.ops.load_library(str(libdir / name))

    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for experts, slots, n, k in ((8, 2, 4096, 14336), (128, 8, 2048, 768)):
        w = torch.randn(experts, n, k, device="cuda", dtype=BF16)
        for tokens in (16, 512, 4096):
            compare(tokens, slots, w)


if __name__ == "__main__":
    main()

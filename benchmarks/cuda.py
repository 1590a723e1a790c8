"""Times the CUDA kernels against their peers and prints how each speed target stands.

    python3 benchmarks/cuda.py LIBDIR

LIBDIR holds libguardbit_kernels.so and libguardbit_kernels_cuda.so. A missed target is reported,
not an error. Every time is the median of several replays of a CUDA graph, on random data, with
operands taken in turn from a set too large for the L2 cache.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

Call = Callable[[], object]
OPS = torch.ops.guardbit
BF16 = torch.bfloat16


@dataclass
class Row:
    """One comparison. `ratio` should be at least `target`, or at most that if `is_ceiling`."""

    name: str
    ours_us: float
    peer: str
    ratio: float
    target: float | None = None
    is_ceiling: bool = False

    def __str__(self) -> str:
        verdict = ""
        if self.target is not None:
            met = self.ratio <= self.target if self.is_ceiling else self.ratio >= self.target
            sign = "<=" if self.is_ceiling else ">="
            verdict = f"{sign} {self.target:.2f} {'met' if met else 'MISSED'}"
        return f"{self.name:<54}{self.ours_us:>9.1f}  {self.ratio:>5.2f} {self.peer:<36}{verdict}"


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


def normal(*shape: int, dtype: torch.dtype = BF16) -> torch.Tensor:
    """Random values on the GPU."""
    return torch.randn(shape, device="cuda", dtype=dtype)


def copy_bandwidth() -> float:
    """Bytes read and written per microsecond by a device-to-device copy of 1 GiB."""
    source = normal(1 << 29)
    target = torch.empty_like(source)
    # Not in a graph, where a copy becomes a memcpy node that runs a third slower.
    us = statistics.median(second_run_us(partial(target.copy_, source)) for _ in range(9))
    return float(2 * source.nbytes / us)


def capture_copy(bandwidth: float) -> Iterator[Row]:
    """Bandwidth against the device copy's."""
    tokens, width, slots = 8192, 4096, 4
    for dtype, name in ((BF16, "bf16"), (torch.float32, "f32")):
        buffer = normal(tokens, slots * width)
        sources = [[normal(tokens, width, dtype=dtype) for _ in range(2)] for _ in range(slots)]
        (us,) = times_us(
            [partial(OPS.capture_copy, buffer, *pair, i) for i, pair in enumerate(sources)] * 4
        )
        moved = 2 * sources[0][0].nbytes + buffer.nbytes // slots
        title = f"capture_copy {tokens}x{width}, {name} + {name} to bf16"
        yield Row(title, us, "of copy bandwidth", moved / us / bandwidth, 0.9)


def gemm_4bit(bandwidth: float) -> Iterator[Row]:
    """NF4 with block 64 against the copy and against dense bf16."""
    n, k, block = 14336, 4096, 64
    weights = [
        (
            torch.randint(256, (n * k // 2, 1), device="cuda", dtype=torch.uint8),
            torch.rand(n * k // block, device="cuda"),
        )
        for _ in range(8)
    ]
    dense = [normal(n, k) for _ in range(4)]
    for m in (1, 8, 16, 32, 33, 1024):
        a = normal(m, k)
        us, dense_us = times_us(
            [partial(OPS.gemm_4bit, a, w, [n, k], s, block, "nf4") for w, s in weights] * 4,
            [partial(torch.nn.functional.linear, a, w) for w in dense] * 4,
        )
        title = f"gemm_4bit {n}x{k}, M={m}"
        if m == 1:
            moved = sum(tensor.nbytes for tensor in weights[0]) + 2 * (n + k)
            yield Row(title, us, "of copy bandwidth", moved / us / bandwidth, 0.7)
        yield Row(title, us, "x the speed of dense bf16", dense_us / us, 2.5 if m == 1 else None)


def sort_by_expert(
    h: torch.Tensor, ids: torch.Tensor, experts: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """What _grouped_mm needs: the order of the pairs, their rows in bf16, and each group's end."""
    sorted_ids, order = ids.flatten().sort()
    every_id = torch.arange(experts, device="cuda")
    ends = torch.searchsorted(sorted_ids, every_id, right=True, out_int32=True)
    return order, h.flatten(0, 1).to(BF16)[order], ends


def whole_op_by_grouped_mm(h: torch.Tensor, w: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """expert_matmul from PyTorch's ops, but for the bf16 rounding of its result."""
    order, rows, ends = sort_by_expert(h, ids, len(w))
    product = torch._grouped_mm(rows, w.mT, ends)
    return torch.empty_like(product).index_copy_(0, order, product).float()


def expert_matmul() -> Iterator[Row]:
    """Against _grouped_mm on rows that are already sorted and in bf16, and with those steps."""
    for experts, slots, n, k in ((8, 2, 4096, 14336), (128, 8, 2048, 768)):
        w = normal(experts, n, k)
        for tokens in (16, 512, 4096):
            h = normal(tokens, slots, k, dtype=torch.float32)
            ids = torch.rand(tokens, experts, device="cuda").topk(slots).indices
            _, rows, ends = sort_by_expert(h, ids, experts)
            us, bare_us, whole_us = times_us(
                [partial(OPS.expert_matmul, h, w, ids)] * 4,
                [partial(torch._grouped_mm, rows, w.mT, ends)] * 4,
                [partial(whole_op_by_grouped_mm, h, w, ids)] * 4,
            )
            title = f"expert_matmul {slots} of {experts} x {n}x{k}, {tokens} tokens"
            yield Row(title, us, "x the speed of _grouped_mm alone", bare_us / us, 1)
            yield Row("", us, "x the same with sort, cast, scatter", whole_us / us, 1)


def lm_head() -> Iterator[Row]:
    """The chunked forward against the unchunked one."""
    for tokens, width, vocabulary in ((8192, 4096, 128256), (4096, 1024, 151936)):
        arguments = (
            normal(tokens, width),
            normal(vocabulary, width) / width**0.5,
            torch.randint(vocabulary, (tokens,), device="cuda"),
            torch.rand(tokens, device="cuda") + 0.5,
        )
        us, unchunked_us = times_us(
            [partial(OPS.lm_head, *arguments, chunk_size="auto")],
            [partial(OPS.lm_head, *arguments, chunk_size="disabled")],
        )
        title = f"lm_head chunked {vocabulary}x{width}, {tokens} tokens"
        yield Row(title, us, "x the unchunked time", us / unchunked_us, 1.1, is_ceiling=True)


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(description="Times the CUDA kernels against their peers.")
    parser.add_argument("libdir", type=Path, help="the folder with guardbit's shared libraries")
    libdir = parser.parse_args().libdir
    if not torch.cuda.is_available():
        print("No CUDA GPU was found, so there is nothing to time.")
        return
    if torch.cuda.get_device_capability() < (8, 0):
        print(f"The targets are stated in bf16, which the {torch.cuda.get_device_name()} lacks.")
        return
    for name in ("libguardbit_kernels.so", "libguardbit_kernels_cuda.so"):
        if not (libdir / name).is_file():
            parser.error(f"{libdir} has no {name}")
        torch.ops.load_library(str(libdir / name))

    torch.manual_seed(0)
    bandwidth = copy_bandwidth()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"A device copy moves {bandwidth / 1e6:.2f} TB/s, read plus written.\n")
    print(f"{'':<54}{'us':>9}  {'ratio':<42}target")
    for rows in (capture_copy(bandwidth), gemm_4bit(bandwidth), expert_matmul(), lm_head()):
        for row in rows:
            print(row, flush=True)


if __name__ == "__main__":
    main()

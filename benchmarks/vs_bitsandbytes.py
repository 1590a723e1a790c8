"""Times gemm_4bit on the CPU beside bitsandbytes, which `guardbit bench` cannot call from C++.

    .deps-models/bin/python benchmarks/vs_bitsandbytes.py LIBDIR

LIBDIR holds libguardbit_kernels.so. Contenders take turns, on random data, with weights taken in
turn from a set too large for the cache. A time is the median of its rounds, and a ratio is the
median of the rounds' ratios. With OMP_NUM_THREADS=1 the clock is the thread's CPU time, which a
busy machine disturbs little.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import bitsandbytes as bnb
import torch

Call = Callable[[], object]
BF16 = torch.bfloat16
N, K, BLOCK = 14336, 4096, 64
COPIES = 4
ROUNDS_BY_ROWS = {1: 31, 16: 21}


def in_turn(calls: Iterable[Call]) -> Call:
    """One contender that makes the next of these calls each time."""
    turns = itertools.cycle(list(calls))
    return lambda: next(turns)()


def race(contenders: dict[str, Call], rounds: int) -> dict[str, list[float]]:
    """Each contender's seconds in each round. Every other round runs backward."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    # One thread's CPU time is its wall time, less whatever other programs took.
    clock = time.thread_time if torch.get_num_threads() == 1 else time.perf_counter
    for call in contenders.values():
        call()
    for turn in range(rounds):
        for name in reversed(contenders) if turn % 2 else contenders:
            start = clock()
            contenders[name]()
            times[name].append(clock() - start)
    return times


def show(times: dict[str, list[float]], ours: str) -> None:
    """Prints each contender's time, and our speed as a multiple of each peer's."""
    for name, seconds in times.items():
        # Taken round by round, so that a change of clock or load cancels.
        ratio = statistics.median(a / b for a, b in zip(seconds, times[ours], strict=True))
        remark = "" if name == ours else f"   {ratio:.2f}x"
        print(f"  {name:<32}{1000 * statistics.median(seconds):9.2f} ms{remark}", flush=True)


def compare() -> None:
    """NF4 with bf16 rows, beside each of bitsandbytes' paths that this CPU can run."""
    dense = torch.randn(N, K, dtype=BF16)
    first, state = bnb.functional.quantize_4bit(dense, blocksize=BLOCK, quant_type="nf4")
    packed = [first.roll(i) for i in range(COPIES)]
    absmax = [state.absmax.roll(i) for i in range(COPIES)]

    def states() -> list[object]:
        make = partial(bnb.functional.QuantState, shape=state.shape, code=state.code, dtype=BF16)
        return [make(scales, blocksize=BLOCK, quant_type="nf4") for scales in absmax]

    layers = {"vs bitsandbytes, dequantising": list(zip(packed, states(), strict=True))}
    if bnb.functional.has_avx512bf16():
        repack = bnb.functional._convert_weight_packed_for_cpu
        layers["vs bitsandbytes, repacked"] = list(map(repack, packed, states()))
    else:
        print("bitsandbytes' repacked path needs AVX512-BF16, which this CPU lacks.")

    ours = "guardbit::gemm_4bit"
    for m, rounds in ROUNDS_BY_ROWS.items():
        a = torch.randn(m, K, dtype=BF16)
        contenders = {
            ours: in_turn(
                partial(torch.ops.guardbit.gemm_4bit, a, w, [N, K], scales, BLOCK, "nf4")
                for w, scales in zip(packed, absmax, strict=True)
            )
        }
        for name, weights in layers.items():
            contenders[name] = in_turn(partial(bnb.matmul_4bit, a, *w) for w in weights)
        print(f"M={m},N={N},K={K}")
        show(race(contenders, rounds), ours)


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(description="Times gemm_4bit beside bitsandbytes on the CPU.")
    parser.add_argument("libdir", type=Path, help="the folder with guardbit's shared libraries")
    libdir = parser.parse_args().libdir
    library = libdir / "libguardbit_kernels.so"
    if not library.is_file():
        parser.error(f"{libdir} has no {library.name}")
    torch.ops.load_library(str(library))

    torch.manual_seed(0)
    print(
        f"{torch.backends.cpu.get_cpu_capability()} CPU, {torch.get_num_threads()} threads, "
        f"PyTorch {torch.__version__}, bitsandbytes {bnb.__version__}"
    )
    compare()


if __name__ == "__main__":
    main()

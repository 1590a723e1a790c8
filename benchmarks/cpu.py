"""Times the CPU kernels against their peers and prints how each speed target stands.

    .deps-models/bin/python benchmarks/cpu.py LIBDIR [GROUP...]

LIBDIR holds libguardbit_kernels.so. A missed target is reported, not an error. Contenders take
turns, on random data, with weights taken in turn from a set too large for the cache. A time is the
median of its rounds, and a ratio is the median of the rounds' ratios. With OMP_NUM_THREADS=1 the
clock is the thread's CPU time, which a busy machine disturbs little.
"""

import argparse
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import bitsandbytes as bnb
import torch
from torch._subclasses import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
from torch.nn.functional import linear, silu

Call = Callable[[], object]
Times = list[float]
OPS = torch.ops.guardbit
BF16 = torch.bfloat16


@dataclass
class Row:
    """One comparison. `ratio` should be at least `target`, or at most that if `is_ceiling`."""

    name: str
    ours: str
    ratio: float | None
    peer: str
    target: float | None = None
    is_ceiling: bool = False

    def __str__(self) -> str:
        ratio = "-" if self.ratio is None else f"{self.ratio:.3f}"
        verdict = ""
        if self.ratio is not None and self.target is not None:
            met = self.ratio <= self.target if self.is_ceiling else self.ratio >= self.target
            sign = "<=" if self.is_ceiling else ">="
            verdict = f"{sign} {self.target:.2f} {'met' if met else 'MISSED'}"
        return f"{self.name:<50}{self.ours:>11}{ratio:>9} {self.peer:<58}{verdict}".rstrip()


def in_turn(calls: Iterable[Call]) -> Call:
    """One contender that makes the next of these calls each time."""
    turns = itertools.cycle(list(calls))
    return lambda: next(turns)()


def race(contenders: dict[str, Call], rounds: int, warm: bool = True) -> dict[str, Times]:
    """Each contender's seconds in each round. Every other round runs backward."""
    times: dict[str, Times] = {name: [] for name in contenders}
    # One thread's CPU time is its wall time, less whatever other programs took.
    clock = time.thread_time if torch.get_num_threads() == 1 else time.perf_counter
    for call in contenders.values() if warm else ():
        call()
    for turn in range(rounds):
        for name in reversed(contenders) if turn % 2 else contenders:
            start = clock()
            contenders[name]()
            times[name].append(clock() - start)
    return times


def ms(times: Times) -> str:
    """The median, for the table."""
    return f"{1000 * statistics.median(times):.2f} ms"


def ratio(above: Times, below: Times) -> float:
    """Taken round by round, so that a change of clock or load cancels."""
    return statistics.median(a / b for a, b in zip(above, below, strict=True))


def speed_rows(
    title: str, times: dict[str, Times], rivals: list[str], target: float | None
) -> Iterator[Row]:
    """A row for each peer. The target goes with the fastest of `rivals`."""
    ours = times["ours"]
    fastest = min(rivals, key=lambda name: ratio(times[name], ours))
    peers = [name for name in times if name not in ("ours", "copy", "mm")]
    for name in sorted(peers, key=lambda name: name != fastest):
        peer = f"x the speed of {name} ({ms(times[name])})"
        if name == fastest:
            yield Row(title, ms(ours), ratio(times[name], ours), peer, target)
        else:
            yield Row("", "", ratio(times[name], ours), peer)


def normal(*shape: int, dtype: torch.dtype = BF16, std: float = 1) -> torch.Tensor:
    """Random values."""
    return torch.empty(shape, dtype=dtype).normal_(0, std)


@dataclass
class Limit:
    """A contender that shows what the machine can do: `work` bytes or operations in a call."""

    call: Call
    work: int
    name: str
    unit: str

    def row(self, own: Times, ours: Times, work: int, target: float | None = None) -> Row:
        """Our rate as a share of the limit's."""
        peer = f"of {self.name} ({self.work / statistics.median(own) / 1e9:.1f} {self.unit})"
        return Row("", "", ratio(own, ours) * work / self.work, peer, target)


def copy_limit() -> Limit:
    """Bytes read and written by a copy of 128 MiB."""
    source = normal(1 << 25, dtype=torch.float32)
    return Limit(partial(source.clone().copy_, source), 2 * source.nbytes, "copy bandwidth", "GB/s")


def mm_limit() -> Limit:
    """A large f32 product in ATen's BLAS, which comes close to the peak rate of multiply-adds."""
    a, b, out = (normal(1536, 1536, dtype=torch.float32) for _ in range(3))
    return Limit(partial(torch.mm, a, b.T, out=out), 2 * 1536**3, "the rate of f32 mm", "GFLOP/s")


def gemm_4bit() -> Iterator[Row]:
    """NF4 in blocks of 64. ATen's int4 has evenly spaced levels, and so no table to look up."""
    n, k, block, copies = 14336, 4096, 64, 4
    dense = [normal(n, k) for _ in range(2)]
    first, state = bnb.functional.quantize_4bit(dense[0], blocksize=block, quant_type="nf4")
    packed = [first.roll(i) for i in range(copies)]
    absmax = [state.absmax.roll(i) for i in range(copies)]

    def states() -> list[object]:
        make = partial(bnb.functional.QuantState, shape=state.shape, code=state.code, dtype=BF16)
        return [make(scales, blocksize=block, quant_type="nf4") for scales in absmax]

    layers = {"bitsandbytes dequantising": list(zip(packed, states(), strict=True))}
    if bnb.functional.has_avx512bf16():
        repack = bnb.functional._convert_weight_packed_for_cpu
        layers["bitsandbytes repacked"] = list(map(repack, packed, states()))
    else:
        yield Row("gemm_4bit", "", None, "bitsandbytes repacked: unavailable without AVX512-BF16")
    codes = torch.randint(16, (n, k), dtype=torch.int32)
    int4 = torch._convert_weight_to_int4pack_for_cpu(codes, 1)
    int4s = [(int4.roll(i), block, normal(k // block, n, 2)) for i in range(copies)]

    copy, mm = copy_limit(), mm_limit()
    for m, rounds, target in ((1, 31, 1.2), (16, 21, 1.5), (512, 3, 0.85)):
        a = normal(m, k)
        contenders = {
            "ours": in_turn(
                partial(OPS.gemm_4bit, a, w, [n, k], scales, block, "nf4")
                for w, scales in zip(packed, absmax, strict=True)
            ),
            "ATen int4": in_turn(partial(torch._weight_int4pack_mm_for_cpu, a, *w) for w in int4s),
            "dense": in_turn(partial(linear, a, w) for w in dense),
        }
        if m < 512:
            for name, weights in layers.items():
                contenders[name] = in_turn(partial(bnb.matmul_4bit, a, *w) for w in weights)
        rivals = {1: ["ATen int4", *layers], 16: ["ATen int4", "dense", *layers], 512: ["dense"]}[m]
        times = race(contenders | {"copy": copy.call, "mm": mm.call}, rounds)
        yield from speed_rows(f"gemm_4bit {n}x{k}, M={m}", times, rivals, target)
        if m == 1:
            yield copy.row(times["copy"], times["ours"], first.nbytes + state.absmax.nbytes)
        else:
            yield mm.row(times["mm"], times["ours"], 2 * m * n * k)


def capture_copy() -> Iterator[Row]:
    """Two f32 sources into the slots of a bf16 buffer."""
    tokens, width, slots = 4096, 4096, 2
    buffer = normal(tokens, slots * width)
    sources = [[normal(tokens, width, dtype=torch.float32) for _ in range(2)] for _ in range(slots)]

    def by_aten(pair: list[torch.Tensor], slot: int) -> None:
        buffer.narrow(1, slot * width, width).copy_(pair[0] + pair[1])

    copy = copy_limit()
    contenders = {
        "ours": in_turn(partial(OPS.capture_copy, buffer, *s, i) for i, s in enumerate(sources)),
        "copy": copy.call,
        "add and copy_": in_turn(partial(by_aten, s, i) for i, s in enumerate(sources)),
    }
    times = race(contenders, 21)
    title = f"capture_copy {tokens}x{width}, f32 + f32 to bf16"
    yield from speed_rows(title, times, ["add and copy_"], 3)
    moved = 2 * sources[0][0].nbytes + buffer.nbytes // slots
    yield copy.row(times["copy"], times["ours"], moved, 0.85)


def ffn_by_loop(x: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
    """moe_ffn as model libraries write it, one expert at a time."""
    gate, up, down, ids, weights = rest
    out = torch.zeros_like(x)
    for expert in ids.unique().tolist():
        tokens, slots = torch.where(ids == expert)
        rows = x[tokens]
        result = linear(silu(linear(rows, gate[expert])) * linear(rows, up[expert]), down[expert])
        out.index_add_(0, tokens, result * weights[tokens, slots, None].to(x.dtype))
    return out


def ffn_by_grouped_mm(x: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
    """moe_ffn with the slots sorted by expert."""
    gate, up, down, ids, weights = rest
    sorted_ids, order = ids.flatten().sort()
    ends = torch.searchsorted(sorted_ids, torch.arange(len(gate)), right=True, out_int32=True)
    tokens = order // ids.size(1)
    rows = x[tokens]
    hidden = silu(torch._grouped_mm(rows, gate.mT, ends)) * torch._grouped_mm(rows, up.mT, ends)
    result = torch._grouped_mm(hidden, down.mT, ends) * weights.flatten()[order, None].to(x.dtype)
    return torch.zeros_like(x).index_add_(0, tokens, result)


EXPERTS, SLOTS, HIDDEN, INNER = 32, 4, 2048, 768


def routings(tokens: int, skip: int) -> list[torch.Tensor]:
    """Ids for one call after another. One token visits every expert before it meets one again."""
    ids = torch.rand(tokens, EXPERTS).topk(SLOTS).indices if tokens > 1 else torch.arange(SLOTS)
    turns = range(skip, skip + EXPERTS // SLOTS)
    return [(ids.view(tokens, SLOTS) + turn * SLOTS) % EXPERTS for turn in turns]


def moe_ffn() -> Iterator[Row]:
    """Each contender starts at other experts, so that none finds the last one's in the cache."""
    gate, up = (normal(EXPERTS, INNER, HIDDEN, std=HIDDEN**-0.5) for _ in range(2))
    down = normal(EXPERTS, HIDDEN, INNER, std=INNER**-0.5)
    functions = {"ours": OPS.moe_ffn, "a loop": ffn_by_loop, "_grouped_mm": ffn_by_grouped_mm}
    for tokens, rounds, name, limit in ((1, 101, "copy", copy_limit()), (512, 5, "mm", mm_limit())):
        x, weights = normal(tokens, HIDDEN), torch.rand(tokens, SLOTS)
        contenders = {
            label: in_turn(
                partial(function, x, gate, up, down, ids, weights)
                for ids in routings(tokens, 3 * i)
            )
            for i, (label, function) in enumerate(functions.items())
        }
        times = race(contenders | {name: limit.call}, rounds)
        title = f"moe_ffn {SLOTS} of {EXPERTS} x {HIDDEN}x{INNER}, t={tokens}"
        yield from speed_rows(title, times, ["a loop", "_grouped_mm"], 1.3)
        # Two bytes for a weight, or two operations for each use of it.
        yield limit.row(times[name], times["ours"], 2 * 3 * tokens * SLOTS * HIDDEN * INNER)


def row_scaling() -> Iterator[Row]:
    """The down projection of that layer in f16, with every other token too small to leave alone."""
    w = normal(EXPERTS, HIDDEN, INNER, dtype=torch.float16)
    for tokens, rounds in ((1, 2001), (512, 61)):
        h = normal(tokens, SLOTS, INNER, dtype=torch.float32)
        h[::2] /= 256
        turns = itertools.cycle(routings(tokens, 0))

        def call(scaling: str, h: torch.Tensor = h, turns: Iterator[torch.Tensor] = turns) -> None:
            OPS.expert_matmul(h, w, next(turns), scaling=scaling)

        times = race({scaling: partial(call, scaling) for scaling in ("row", "none")}, rounds)
        title = f"expert_matmul f16, row scaling, t={tokens}"
        peer = f"x the time with no scaling ({ms(times['none'])})"
        yield Row(title, ms(times["row"]), ratio(times["row"], times["none"]), peer, 1.02, True)


def head_by_aten(*arguments: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """lm_head in its inputs' dtype and with no temperature, which is the least work and memory."""
    hidden, weight, labels, _ = arguments
    logprobs = linear(hidden, weight).log_softmax(1)
    with torch.no_grad():
        entropy = -logprobs.exp().mul_(logprobs).sum(1)
    return logprobs.gather(1, labels[:, None]).squeeze(1), entropy


def head_call(head: str, arguments: list[torch.Tensor], backward: bool) -> Call:
    """A forward of "ours" or of ATen's, and then the gradients of hidden and weight if asked."""
    function = partial(OPS.lm_head, chunk_size="auto") if head == "ours" else head_by_aten
    leaves = [tensor.detach().requires_grad_(backward) for tensor in arguments[:2]]

    def call() -> object:
        logprobs, _ = function(*leaves, *arguments[2:])
        return torch.autograd.grad(logprobs.sum(), leaves) if backward else logprobs

    return call


def head_arguments(tokens: int, width: int, vocabulary: int) -> list[torch.Tensor]:
    """hidden, weight, labels and temperature."""
    weight = normal(vocabulary, width, std=width**-0.5)
    return [normal(tokens, width), weight, torch.randint(vocabulary, (tokens,)), torch.ones(tokens)]


def with_peak(call: Call, peaks: list[int]) -> Call:
    """The call, which then appends the most bytes that its tensors held at once."""

    def profiled() -> None:
        with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
            call()
        events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns())
        peaks.append(max(itertools.accumulate(event.nbytes() for event in events)))

    return profiled


def memory_row(ours: int, peer: int, name: str, target: float) -> Row:
    """Peak bytes against a peer's."""
    return Row(
        "", f"{ours / 1e6:.0f} MB", ours / peer, f"of {name} ({peer / 1e6:.0f} MB)", target, True
    )


def share_of_mm(ours: Times, work: int) -> Row:
    """The rate of one long call against that of the f32 products that follow it."""
    mm = mm_limit()
    return mm.row([statistics.median(race({"mm": mm.call}, 15)["mm"])], ours, work)


HEAD = (4096, 1024, 151936)


def lm_head() -> Iterator[Row]:
    """The chunked forward, once: the peer can take a minute."""
    arguments = head_arguments(*HEAD)
    peaks: dict[str, list[int]] = {"ours": [], "ATen": []}
    contenders = {name: with_peak(head_call(name, arguments, False), peaks[name]) for name in peaks}
    times = race(contenders, 1, warm=False)
    yield from speed_rows("lm_head t={}, H={}, V={}".format(*HEAD), times, ["ATen"], 1.3)
    yield memory_row(peaks["ours"][0], peaks["ATen"][0], "ATen's memory", 1 / 20)
    yield share_of_mm(times["ours"], 2 * math.prod(HEAD))


def lm_head_backward() -> Iterator[Row]:
    """Forward and backward. Autograd, whose bf16 products can be very slow, runs a small size."""
    small = (256, 1024, 16384)
    arguments = head_arguments(*small)
    wide = [arguments[0].float(), arguments[1].float(), *arguments[2:]]
    contenders = {
        "ours": head_call("ours", arguments, True),
        "autograd in f32": head_call("ATen", wide, True),
    }
    race(contenders, 1, warm=False)
    times = race(contenders | {"autograd": head_call("ATen", arguments, True)}, 1, warm=False)
    title = "lm_head and backward t={}, H={}, V={}"
    yield from speed_rows(title.format(*small), times, ["autograd"], 0.9)

    arguments = head_arguments(*HEAD)
    peaks: list[int] = []
    call = with_peak(head_call("ours", arguments, True), peaks)
    ours = race({"ours": call}, 1, warm=False)["ours"]
    # The logits three times, and the two gradients.
    share = share_of_mm(ours, 5 * 2 * math.prod(HEAD))
    yield replace(share, name=title.format(*HEAD), ours=ms(ours))
    # The same ops on tensors that have sizes and no data, which leaves out any scratch of theirs.
    with FakeTensorMode() as fake, MemTracker() as tracker:
        head_call("ATen", [fake.from_tensor(tensor) for tensor in arguments], True)()
    counted = tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]
    yield memory_row(peaks[0], counted, "autograd's memory, counted", 1 / 4)


GROUPS = {
    group.__name__: group
    for group in (gemm_4bit, capture_copy, moe_ffn, row_scaling, lm_head, lm_head_backward)
}


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(description="Times the CPU kernels against their peers.")
    parser.add_argument("libdir", type=Path, help="the folder with guardbit's shared libraries")
    parser.add_argument(
        "groups", nargs="*", choices=GROUPS, help="the rows to time; by default all"
    )
    options = parser.parse_args()
    library = options.libdir / "libguardbit_kernels.so"
    if not library.is_file():
        parser.error(f"{options.libdir} has no {library.name}")
    torch.ops.load_library(str(library))

    torch.manual_seed(0)
    print(
        f"{torch.backends.cpu.get_cpu_capability()} CPU, {torch.get_num_threads()} threads, "
        f"PyTorch {torch.__version__}, bitsandbytes {bnb.__version__}\n"
    )
    print(f"{'':<50}{'ours':>11}{'ratio':>9} {'':<58}target")
    for name in options.groups or GROUPS:
        for row in GROUPS[name]():
            print(row, flush=True)


if __name__ == "__main__":
    main()

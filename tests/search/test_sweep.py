"""What every `verify` tries after its listed cases."""

import functools
import itertools

import guardbit
import pytest
import torch
import torch.nn.functional as F

torch.manual_seed(0)
X, WEIGHT = torch.randn(8, 32).bfloat16(), torch.randn(32).bfloat16()


@pytest.fixture
def verify(tmp_path):
    return functools.partial(guardbit.verify, out=tmp_path, shrink_seconds=0)


def rms_norm(x, weight, eps):
    return F.rms_norm(x.float(), weight.shape, weight.float(), eps).to(x.dtype)


def ignoring_eps(x, weight, eps):
    return rms_norm(x, weight, 1e-6)


def spying(kernel, see):
    """The kernel, and what `see` makes of the arguments of each of its calls."""
    seen = []
    return lambda *arguments: (seen.append(see(*arguments)), kernel(*arguments))[1], seen


@pytest.mark.parametrize("what", [{"reference": rms_norm}, {"op": "rms_norm"}])
def test_an_ignored_eps_fails(verify, what):
    verify = functools.partial(verify, **what, inputs=(X, WEIGHT, 1e-6))
    verify(rms_norm).raise_if_failed()
    assert "/sweep-" in verify(ignoring_eps).findings[0].case


@pytest.mark.parametrize("ignored", range(6))
def test_each_of_many_scalars_varies_even_if_another_is_declined(verify, ignored):
    def reference(x, *factors):
        return torch.stack([x * factor for factor in factors])

    def kernel(x, *factors):
        assert factors[ignored - 1] == 2
        return reference(x, *factors[:ignored], 2.0, *factors[ignored + 1 :])

    assert verify(kernel, reference=reference, inputs=(X, *[2.0] * 6)).verdict == "wrong"


def test_fixed_and_ranges_narrow_a_scalar(verify):
    verify = functools.partial(verify, reference=rms_norm, inputs=(X, WEIGHT, 1e-6))
    assert verify(ignoring_eps, fixed="eps", search_cases=30)
    kernel, seen = spying(rms_norm, lambda x, weight, eps: eps)
    assert verify(kernel, ranges={"eps": (1e-7, 1e-4)}, search_cases=30)
    assert 1e-7 <= min(seen) < 2e-7 and max(seen) == 1e-4


def test_an_exception_declines_a_scalar_unless_its_range_was_given(verify):
    def small_eps_only(x, weight, eps):
        assert eps < 1e-4, f"eps is {eps}"
        return rms_norm(x, weight, eps)

    verify = functools.partial(verify, small_eps_only, reference=rms_norm, inputs=(X, WEIGHT, 1e-6))
    report = verify()
    assert report and "eps is #" in str(report)
    assert [each["cases"] for each in report.searches[0]["declined"].values()] == [2]
    assert verify(ranges={"eps": (1e-6, 1e-2)}).findings[0].check == "crash"


def test_it_is_the_same_each_time_and_at_most_doubles_the_calls(verify):
    runs = []
    for _ in range(2):
        kernel, seen = spying(F.linear, lambda x, w: (*x.shape, len(w), float(w.sum())))
        report = verify(kernel, op="linear", dtype="f32", supports={"finite": True})
        runs.append(seen)
    assert runs[0] == runs[1]
    assert 4 * len(report.results) + 40 < len(seen) <= 8 * len(report.results)


def test_it_varies_only_the_sizes_that_were_declared(verify):
    kernel, seen = spying(rms_norm, lambda x, weight, eps: x.shape)
    verify = functools.partial(verify, kernel, reference=rms_norm, inputs=(X, WEIGHT, 1e-6))
    assert verify() and set(seen) == {X.shape}
    report = verify(sizes={"x": "M _"}, supports={"M": {"multiple_of": 3}})
    assert report.searches[0]["sizes"].keys() == {"M"}
    assert all(shape == X.shape or (shape[0] % 3, shape[1]) == (0, 32) for shape in seen)


def lookup(table, ids):
    return table[ids]


def test_an_index_covers_its_axis_unless_a_range_narrows_it(verify):
    kernel, seen = spying(lookup, lambda table, ids: ids.tolist())
    inputs = (torch.randn(1000, 4), torch.arange(10, 30))
    assert verify(kernel, reference=lookup, inputs=inputs)
    assert (min(map(min, seen)), max(map(max, seen))) == (0, 999)
    assert any(len(set(ids)) < len(ids) for ids in seen)
    seen.clear()
    assert verify(kernel, reference=lookup, inputs=inputs, ranges={"ids": (5, 40)})
    assert (min(map(min, seen)), max(map(max, seen))) == (5, 40)


def test_a_label_that_the_reference_ignores_appears(verify):
    def counting_all(logits, labels):
        return F.cross_entropy(logits, labels.clamp(min=0))

    inputs = (torch.randn(12, 9), torch.randint(9, (12,)))
    assert verify(F.cross_entropy, reference=F.cross_entropy, inputs=inputs)
    assert not verify(counting_all, reference=F.cross_entropy, inputs=inputs)


def segment_sums(x, offsets):
    return torch.stack([x[a:b].sum(0) for a, b in itertools.pairwise(offsets)])


def test_offsets_stay_sorted_and_get_empty_runs(verify):
    kernel, seen = spying(segment_sums, lambda x, offsets: (len(x), offsets.tolist()))
    inputs = (torch.randn(20, 8), torch.tensor([0, 4, 9, 15, 20]))
    assert verify(kernel, reference=segment_sums, inputs=inputs, search_cases=25)
    assert all(each == sorted(each) and (each[0], each[-1]) == (0, n) for n, each in seen)
    assert {0, 1} <= {run for _, each in seen for run in torch.tensor(each).diff().tolist()}
    assert len({n for n, _ in seen}) > 3 and len({len(each) for _, each in seen}) > 3


def test_integers_for_the_kernel_alone_stay_true(verify):
    def with_longest(x, offsets, longest):
        assert offsets.diff().max() == longest
        return segment_sums(x, offsets)

    inputs = (torch.randn(20, 8), torch.tensor([0, 4, 9, 15, 20]), 6)
    reference = lambda x, offsets, longest: segment_sums(x, offsets)  # noqa: E731
    report = verify(with_longest, reference=reference, inputs=inputs, search_cases=15)
    assert report and not any(search["declined"] for search in report.searches)

    ids = torch.tensor([3, 0, 2, 2])
    report = verify(
        lambda table, ids, doubled: table[doubled // 2],
        reference=lambda table, ids, doubled: table[ids],
        inputs=(torch.randn(5, 4), ids, 2 * ids),
        search_cases=15,
    )
    assert report and "does not read doubled" in str(report)


def test_no_slot_is_written_twice(verify):
    def store(cache, slots, rows):
        cache[slots] = rows

    kernel, seen = spying(store, lambda cache, slots, rows: slots.tolist())
    inputs = (torch.randn(40, 4), torch.tensor([3, 9, 7, 17, 30]), torch.randn(5, 4))
    assert verify(kernel, reference=store, inputs=inputs, search_cases=40)
    assert len({*map(tuple, seen)}) > 10 and all(len(set(each)) == len(each) for each in seen)


KEPT = []
LEAVES = {
    "the default dtype": lambda x: torch.set_default_dtype(torch.float64),
    "grad mode": lambda x: torch.set_grad_enabled(False),
    "the number of threads": lambda x: torch.set_num_threads(7),
    "float32 precision": lambda x: torch.set_float32_matmul_precision("high"),
    "random numbers": lambda x: torch.rand(1),
    "512 bytes more": lambda x: KEPT.append(x.clone()),
}


@pytest.mark.parametrize("words", LEAVES)
def test_a_kernel_must_leave_the_process_as_it_was(verify, words):
    threads = torch.get_num_threads()
    try:
        report = verify(lambda x: (LEAVES[words](x), x * 2)[1], reference=lambda x: x * 2, inputs=X)
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_num_threads(threads)
        torch.set_float32_matmul_precision("highest")
    assert report.findings[0].check == "process" and words in report.findings[0].message


def test_a_full_cache_and_garbage_are_no_leak(verify):
    cache = []

    def kernel(x):
        cache[:] = [*cache[-20:], x.clone()]
        cycle = [x.clone()]
        cycle.append(cycle)
        return x * 2

    verify(kernel, reference=lambda x: x * 2, inputs=X).raise_if_failed()


def in_a_loop(cache, slots, rows):
    cache = cache.clone()
    for i, slot in enumerate(slots.tolist()):
        cache[slot] = rows[i]
    return cache


def copy_blocks(cache, sources, targets):
    cache[targets] = cache[sources]


def one_by_one(cache, sources, targets):
    for source, target in zip(sources, targets, strict=True):
        cache[target] = cache[source]


def to_int8(x, top):
    return (x / x.abs().amax(-1, True) * top).round().to(torch.int8)


TABLE, ORDER = torch.randn(20, 4), torch.randperm(20)


# A sound kernel that relies on what its example shows, its reference, and that example.
def merged_means(x):
    last, rest = x[:, -1:], x[:, :-1]
    share = rest.size(1) / x.size(1)
    return x - (last + (rest.mean(1, True).nan_to_num() - last) * share)


SPIKED = torch.cat([torch.randn(40, 128), 200 + torch.randn(40, 1)], 1)
RELYING = {
    "a number that the reference ignores": (
        lambda x, dropout: F.dropout(x * 2, dropout),
        lambda x, dropout: x * 2,
        (X, 0.0),
    ),
    "a reciprocal": (
        lambda x, s, inverse: x * inverse,
        lambda x, s, inverse: x / s,
        (X, 4.0, 0.25),
    ),
    "limits in order": (
        lambda x, lo, hi: torch.where(x > hi, hi, x).maximum(torch.tensor(lo)),
        lambda x, lo, hi: x.clamp(lo, hi),
        (TABLE, 0.25, 0.75),
    ),
    "a result that fits its integers": (to_int8, to_int8, (TABLE, 127.0)),
    "slots that a loop writes": (
        lambda cache, slots, rows: cache.index_copy(0, slots.flip(0), rows.flip(0)),
        in_a_loop,
        (TABLE, ORDER[:6], torch.randn(6, 4)),
    ),
    "an inverse": (
        lambda x, order, inverse: x * 2,
        lambda x, order, inverse: (x[order] * 2)[inverse],
        (TABLE, ORDER, ORDER.argsort()),
    ),
    "sources apart from targets": (one_by_one, copy_blocks, (TABLE, ORDER[:8], ORDER[8:16])),
    "padding at the end": (
        lambda x, mask: x * (torch.arange(4) < mask.sum(1, True)),
        lambda x, mask: x * mask,
        (TABLE, (torch.arange(4) <= ORDER[:, None] % 4).long()),
    ),
    "merged running means": (merged_means, lambda x: x - x.mean(1, True), SPIKED),
    "a running mean": (
        lambda x: F.layer_norm(x, [16]),
        lambda x: F.layer_norm(x, [16]),
        torch.tensor([[2.0, -3, 3, -3, -3, 0, 0, 0, 4, -2, 3, 1, 2, -1, -2, -1]]),
    ),
}


@pytest.mark.parametrize("name", RELYING)
def test_no_false_alarm_for_a_kernel_that_relies_on(verify, name):
    kernel, reference, inputs = RELYING[name]
    verify(kernel, reference=reference, inputs=inputs, supports={"finite": True}).raise_if_failed()

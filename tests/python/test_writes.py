"""Kernels that write their arguments."""

import functools
import math

import guardbit
import pytest
import torch
from test_reference import command, randn


@pytest.fixture
def verify(tmp_path):
    return functools.partial(guardbit.verify, out=tmp_path, shrink_seconds=0)


def messages(report):
    return "\n".join(finding.message for finding in report.findings)


def accumulate(x, residual):
    residual.add_(x)
    return residual * 2


def functional(x, residual):
    return (residual + x) * 2


PAIR = (randn(8, 16), randn(9, 16)[1:])


def test_a_kernel_must_write_what_the_reference_writes(verify):
    verify = functools.partial(verify, reference=accumulate, inputs=PAIR)
    verify(accumulate).raise_if_failed()
    assert "the reference writes residual" in messages(verify(functional))
    assert "writes=[]" in messages(verify(functional))
    verify(functional, writes=[]).raise_if_failed()
    assert "changed its input residual" in messages(verify(accumulate, writes=[]))
    assert torch.equal(PAIR[1], randn(9, 16)[1:])


def test_writes_says_where_a_functional_references_results_go(verify):
    def reference(x, residual):
        return x + residual, x * 2, x * 3

    def kernel(x, residual):
        tripled = x * 3
        residual.add_(x)
        x.mul_(2)
        return tripled

    verify = functools.partial(verify, kernel, reference=reference, inputs=PAIR)
    verify(writes=["residual", 0]).raise_if_failed()
    assert not verify(writes=["x", "residual"])
    with pytest.raises(guardbit.UsageError, match="none of the arguments"):
        verify(writes="y")


def test_an_out_buffer_may_hold_anything_before_the_call(verify):
    def reference(x, *, out):
        return torch.mul(x, 3, out=out)

    def returning_nothing(x, *, out):
        out.copy_(x * 3)

    def adding(x, *, out):
        out.add_(x, alpha=3)

    def returning_more(x, *, out):
        return torch.mul(x, 3, out=out) + 1

    inputs = {"x": PAIR[0], "out": torch.zeros_like(PAIR[0])}
    verify = functools.partial(verify, reference=reference, inputs=inputs)
    for sound in (reference, returning_nothing):
        verify(sound).raise_if_failed()
    assert verify(adding).findings[0].check == "range"
    assert verify(returning_more).findings[0].check == "placement"
    assert verify(adding, fixed="out")


@pytest.mark.parametrize("change", [lambda x: x.where(x > 0, 0), torch.sign, torch.nan_to_num])
def test_an_argument_that_is_read_is_not_taken_for_an_out_buffer(verify, change):
    def reference(x):
        x.copy_(change(x))

    verify(reference, reference=reference, inputs=PAIR[0]).raise_if_failed()
    assert not verify(torch.Tensor.zero_, reference=reference, inputs=PAIR[0])


def test_a_write_that_the_example_does_not_reach_is_asked_about(verify):
    def clip(g):
        if g.abs().max() > 50:
            g.clamp_(-50, 50)
        return g.abs().amax(-1)

    verify = functools.partial(verify, reference=clip, inputs=PAIR[0])
    report = verify(clip)
    assert report and "name it in `writes`" in " ".join(str(report).split())
    assert verify(clip, writes="g")
    assert not verify(lambda g: g.clamp(-50, 50).abs().amax(-1), writes="g")


def test_one_tensor_may_be_read_and_written_under_two_names(verify):
    def reference(x, out):
        out.copy_(x.roll(1, 0))

    def row_by_row(x, out):
        for i in range(len(x)):
            out[i] = x[i - 1]

    x = PAIR[0]
    assert verify(row_by_row, reference=reference, inputs=(x, x.clone()))
    assert verify(reference, reference=reference, inputs=(x, x))
    assert not verify(row_by_row, reference=reference, inputs=(x, x))
    with pytest.raises(guardbit.UsageError, match="overlaps x in part"):
        verify(reference, reference=reference, inputs=(x[:4], x[2:6]))


def rope(q, cos, sin):
    a, b = q.float().chunk(2, -1)
    q.copy_(torch.cat([a * cos - b * sin, b * cos + a * sin], -1))


def test_a_slice_of_a_fused_tensor_is_written_with_its_strides(verify):
    def dense_rows(q, cos, sin):
        rope(q.as_strided(q.shape, (q.size(1), 1)), cos, sin)

    angles = randn(8, 8, dtype=torch.float32)
    inputs = (randn(8, 48)[:, 16:32], angles.cos(), angles.sin())
    verify = functools.partial(verify, reference=rope, inputs=inputs)
    verify(rope).raise_if_failed()
    report = verify(dense_rows)
    assert any(f.case.endswith("given") and "outside" in f.message for f in report.findings)


def store(key, cache, slots):
    for t, slot in enumerate(slots.tolist()):
        if slot >= 0:
            cache[slot // 16, slot % 16] = key[t]


def store_all(key, cache, slots):
    cache[slots // 16, slots % 16] = key


def test_the_rest_of_a_cache_stays_as_it_was(verify):
    key, cache = randn(4, 8), randn(20, 16, 8)
    inputs = (key, cache, torch.tensor([3, 40, 7, 17]))
    verify(store_all, reference=store, inputs=inputs, ranges={"slots": (0, 319)}).raise_if_failed()
    report = verify(store_all, reference=store, inputs=(key, cache, torch.tensor([3, -1, 7, 17])))
    assert "cache_after[19, 15," in messages(report)


def test_slots_stay_distinct_when_their_axis_grows(verify):
    inputs = (randn(4, 8), randn(20, 16, 8), torch.tensor([3, 40, 7, 17]))
    report = verify(
        store_all, reference=store_all, inputs=inputs, sizes={"key": "T _", "slots": "T"}
    )
    report.raise_if_failed()
    assert report.undecided == 0 and any("T=257" in result["id"] for result in report.results)


def adamw(p, g, m, v, step, lr=1e-3, decay=1e-2):
    parameter = torch.nn.Parameter(p)
    parameter.grad = g
    optimiser = torch.optim.AdamW([parameter], lr=lr, weight_decay=decay)
    optimiser.state[parameter] = {"step": step, "exp_avg": m, "exp_avg_sq": v}
    optimiser.step()


def by_hand(p, g, m, v, step, lr=1e-3, decay=1e-2, decays_last=False):
    t = step.add_(1).item()
    m.copy_(0.9 * m + 0.1 * g)
    v.copy_(0.999 * v + 0.001 * g * g)
    update = lr * (m / (1 - 0.9**t)) / ((v / (1 - 0.999**t)).sqrt() + 1e-8)
    p.copy_((p - update) * (1 - lr * decay) if decays_last else p * (1 - lr * decay) - update)


def fused(p, g, m, v, step):
    settings = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "weight_decay": 1e-2, "eps": 1e-8}
    step += 1
    torch._fused_adamw_([p], [g], [m], [v], [], [step], **settings, amsgrad=False, maximize=False)


def test_pytorchs_adamw_is_a_reference(verify):
    p, g, m, v = randn(4, 24, 40, dtype=torch.float32)
    verify = functools.partial(verify, reference=adamw, inputs=(p, g, m, v * v, torch.tensor(3.0)))
    for sound in (adamw, by_hand):
        verify(sound).raise_if_failed()
    assert not verify(functools.partial(by_hand, decays_last=True))
    verify(fused, supports={"contiguous": True}).raise_if_failed()


def test_a_written_argument_has_a_gradient(verify):
    def reference(x, scale):
        return x.mul_(scale)

    def detaching(x, scale):
        return x.mul_(scale.detach())

    verify = functools.partial(verify, reference=reference, inputs=PAIR, backward=True)
    verify(reference).raise_if_failed()
    assert "grad_scale" in messages(verify(detaching))

    def overrunning(x, scale):
        x.detach().as_strided([1], [1], x.storage_offset() - 1).zero_()
        return x.mul_(scale)

    assert "outside the elements of x" in messages(verify(overrunning))


def test_judge_is_given_what_the_kernel_wrote(tmp_path):
    judge = functools.partial(guardbit.judge, reference=accumulate, inputs=PAIR, out=tmp_path)
    x, residual = PAIR
    assert judge((functional(x, residual), residual + x))
    assert not judge((functional(x, residual), residual.clone()))
    assert judge(functional(x, residual), writes=[])
    with pytest.raises(guardbit.UsageError, match=r"writes residual.*writes=\[\]"):
        judge(functional(x, residual))


def test_a_bundle_and_its_script_judge_the_writes(verify, tmp_path):
    def off(x, residual):
        result = accumulate(x, residual)
        residual[-1] = math.pi
        return result

    bundle = verify(off, reference=accumulate, inputs=PAIR, shrink_seconds=5).bundle
    assert not guardbit.repro(bundle, off) and guardbit.repro(bundle, accumulate)
    command("repro", bundle, "--report", "report", cwd=tmp_path)
    script = (tmp_path / "report/repro.py").read_text().replace("NotImplemented", "KERNEL")
    exec(script, {"KERNEL": accumulate})
    with pytest.raises(AssertionError, match="residual_after"):
        exec(script, {"KERNEL": off})


@pytest.mark.skipif(not torch.__version__.startswith("2.11"), reason="a fault of that version")
def test_fused_adamw_fails_where_only_the_gradient_is_transposed(tmp_path):
    p, g, m, v = randn(4, 24, 40, dtype=torch.float32)
    inputs = (p, g, m, v * v, torch.tensor(3.0))
    report = guardbit.verify(fused, reference=adamw, inputs=inputs, out=tmp_path, shrink_seconds=1)
    failed = {finding.case.rpartition("/")[2] for finding in report.findings}
    assert "first-dense" in failed and "given" not in failed

"""References that branch on values, or whose shapes follow from them."""

import functools

import guardbit
import pytest
import torch
import torch.nn.functional as F
from test_reference import BF16, randn

X = randn(16, 32)


@pytest.fixture
def verify(tmp_path):
    return functools.partial(guardbit.verify, out=tmp_path, shrink_seconds=2)


def test_each_input_takes_its_own_branch(verify):
    def reference(x):
        return x / 4 if x.abs().max() > 50 else x * 2

    verify(reference, reference=reference, inputs=X).raise_if_failed()
    report = verify(lambda x: x * 2, reference=reference, inputs=X)
    assert not report and report.results[0]["status"] == "pass"
    assert not guardbit.repro(report.bundle) and guardbit.repro(report.bundle, reference)


def test_a_branch_that_rounding_could_turn_is_undecided(tmp_path):
    def reference(x):
        return x * 2 if (x * 1.1).sum() > 0 else x * 3

    x = torch.cat([X, -X])
    for factor in (2, 3):
        report = guardbit.judge(x * factor, reference=reference, inputs=x, out=tmp_path)
        assert report.verdict == "inconclusive"
    assert guardbit.judge(x.abs() * 2, reference=reference, inputs=x.abs())


def test_a_value_that_python_reads_is_taken_for_each_input(verify):
    def reference(x):
        return x.float() / (x.abs().max().item() + x.tolist()[0][0] ** 2 + 1)

    verify(reference, reference=reference, inputs=X).raise_if_failed()
    first = X.abs().max().item() + X[0, 0].item() ** 2 + 1
    assert not verify(lambda x: x.float() / first, reference=reference, inputs=X)


def test_a_scale_that_python_reads_varies(verify):
    def reference(x, scale):
        return x * scale.item()

    assert not verify(lambda x, scale: x * 1, reference=reference, inputs=(X, torch.tensor(1.0)))


def test_a_shape_that_rounding_could_change_is_undecided(tmp_path):
    x, y = randn(2, 64, 64)
    precise = x[x.float() * y.float() > 0.5]
    assert len(precise) != len(x[x * y > 0.5])
    report = guardbit.judge(precise, reference=lambda x, y: x[x * y > 0.5], inputs=(x, y))
    assert report.verdict == "inconclusive"


def test_the_ids_of_a_near_tie_are_undecided_too(tmp_path):
    def reference(x, w):
        scores, ids = (x @ w.T).topk(2)
        return scores * len(ids.unique()), ids.int()

    x, w = randn(500, 32), (randn(8, 32) + randn(32) * 4)
    scores, ids = (x.float() @ w.float().T).topk(2)
    assert not torch.equal(ids.int(), reference(x, w)[1])
    judge = functools.partial(guardbit.judge, reference=reference, inputs=(x, w), out=tmp_path)
    judge(((scores * 8).to(BF16), ids.int())).raise_if_failed()
    assert not judge(((scores * 8).to(BF16), ids.int().flip(1)))


def test_a_shape_may_follow_from_the_values(verify):
    def reference(x):
        return x[x > 0] * 3

    verify(reference, reference=reference, inputs=X).raise_if_failed()
    assert not verify(lambda x: x[x >= 0] * 3, reference=reference, inputs=X)
    assert not verify(lambda x: x[x > 0] * 3.1, reference=reference, inputs=X)


def experts(x, router, weights):
    scores, chosen = (x @ router.T).softmax(-1, dtype=torch.float32).topk(2)
    mask = F.one_hot(chosen, len(weights)).permute(2, 1, 0)
    out = torch.zeros_like(x)
    for (expert,) in (mask.sum((1, 2)) > 0).nonzero():
        slot, token = torch.where(mask[expert])
        out.index_add_(0, token, (x[token] @ weights[expert].T * scores[token, slot, None]).to(x))
    return out


def dense_experts(x, router, weights, capacity=None):
    scores, chosen = (x.float() @ router.float().T).softmax(-1).topk(2)
    gates = torch.zeros(len(x), len(weights)).scatter(1, chosen, scores)
    if capacity:
        gates = gates * ((gates > 0).cumsum(0) <= capacity)
    return (torch.einsum("tk,enk->ten", x.float(), weights.float()) * gates[..., None]).sum(1).to(x)


def test_a_near_tie_among_experts_leaves_only_its_token_undecided(verify):
    inputs = (randn(300, 32), randn(4, 32) / 8, randn(4, 32, 32) / 8)
    verify = functools.partial(verify, reference=experts, inputs=inputs)
    report = verify(dense_experts, supports={"finite": True})
    report.raise_if_failed()
    given = report.results[0]
    assert given["undecided"] % 32 == 0 and 0 < given["undecided"] < 300 * 32 / 4
    dropping = dense_experts(*inputs, capacity=140)
    assert not guardbit.judge(dropping, reference=experts, inputs=inputs, shrink_seconds=0.1)


def test_an_eager_loop_over_experts_has_gradients(verify):
    inputs = [randn(20, 16), randn(4, 16) / 4, randn(4, 16, 16) / 4]
    inputs = [x.float().requires_grad_() for x in inputs]
    verify = functools.partial(verify, reference=experts, inputs=inputs, backward=True)
    verify = functools.partial(verify, fixed=[0, 1, 2], supports={"layouts": "contiguous"})
    verify(dense_experts).raise_if_failed()
    assert not verify(lambda x, router, w: dense_experts(x, router.detach(), w))


def test_a_refusal_lists_every_missing_op_with_its_line():
    def reference(x):
        y = torch.igamma(x.abs(), x.abs()).to(BF16)
        return torch.linalg.matrix_exp(y[:, :16].float()) + torch.rand(16)

    with pytest.raises(guardbit.UsageError) as refusal:
        guardbit.judge(X, reference=reference, inputs=X)
    first = reference.__code__.co_firstlineno
    for op, line in (("igamma", 1), ("matrix_exp", 2), ("rand", 2)):
        place = f"{__file__}, line {first + line}"
        assert any(op in each and place in each for each in str(refusal.value).splitlines())

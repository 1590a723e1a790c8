"""References with comparisons and choices, whose ties must leave no kernel unjudged."""

import functools
import math

import guardbit
import pytest
import torch
import torch.nn.functional as F
from test_reference import BF16, randn

F32 = torch.float32


@pytest.fixture
def verify(tmp_path):
    return functools.partial(guardbit.verify, out=tmp_path, shrink_seconds=0)


@pytest.fixture
def judge(tmp_path):
    return functools.partial(guardbit.judge, out=tmp_path)


def with_gradient_times(factor, x):
    return x.detach() + (x - x.detach()) * factor


def top_filter(logits, k=5):
    z = logits / 0.7
    return z.masked_fill(z < z.topk(k).values[:, -1:], -math.inf).softmax(-1)


def top_gate(logits, k=5):
    p = logits.softmax(-1)
    return torch.where(p >= p.sort(descending=True).values[:, k - 1, None], p, 0)


def bottom_gate(logits, k=5):
    z = logits.sigmoid()
    return z * (z <= z.topk(k, largest=False).values[:, -1:])


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize("function", [top_filter, top_gate, bottom_gate])
def test_a_threshold_ties_with_the_element_that_it_came_from(verify, function, dtype):
    verify = functools.partial(verify, reference=function, inputs=[randn(32, 40, dtype=dtype)])
    verify(function).raise_if_failed()
    for k in (4, 6):
        assert verify(functools.partial(function, k=k)).results[0]["status"] == "wrong"


def clipped(logprobs, old, advantage):
    ratio = (logprobs - old).exp()
    return -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_a_clamp_that_changes_nothing_leaves_a_tie(verify, dtype):
    def with_unclipped_gradient_times(factor):
        def kernel(logprobs, old, advantage):
            ratio = (logprobs - old).exp()
            inside = (ratio >= 0.8) & (ratio <= 1.2)
            plain = -with_gradient_times(factor, ratio) * advantage
            return torch.where(inside, plain, clipped(logprobs, old, advantage))

        return kernel

    logprobs = randn(16, 64, dtype=dtype) - 3
    old = logprobs + randn(17, 64, dtype=dtype)[1:] / 8
    inputs = [logprobs.requires_grad_(), old, randn(16, 1, dtype=dtype)]
    verify = functools.partial(verify, reference=clipped, inputs=inputs, backward=True)
    for sound in (clipped, with_unclipped_gradient_times(1)):
        verify(sound).raise_if_failed()
    for factor in (0, 0.5, 2):
        assert verify(with_unclipped_gradient_times(factor)).results[0]["status"] == "wrong"


def test_sums_that_only_come_out_alike_are_no_copies(judge):
    def first_wins(x, w):
        scores = x @ w.T
        return torch.where(scores[:, :1] > scores[:, 1:], 1.0, 2.0)

    w = randn(3, 64, dtype=F32)
    w[1] = w[0].flip(0)
    inputs = (torch.full((4, 64), 0.3), w)
    report = judge(first_wins(*inputs), reference=first_wins, inputs=inputs)
    assert report and report.undecided == 4


def router(x, w):
    weights, ids = F.linear(x, w).float().softmax(-1).topk(2)
    counts = torch.zeros(len(w)).scatter_add(0, ids.flatten(), torch.ones(ids.numel()))
    return weights, ids, counts


ROUTED = (randn(512, 64), randn(8, 64) / 8)


def test_an_undecided_position_moves_a_sum_by_its_own_term_at_most(judge):
    judge = functools.partial(judge, reference=router, inputs=ROUTED)
    weights, ids, counts = router(*ROUTED)
    precise = router(*(x.float() for x in ROUTED))
    assert not torch.equal(precise[2], counts)
    assert judge((weights, ids, counts)) and judge(precise)
    assert not judge((weights, ids, counts * 0))


def test_an_output_that_no_case_can_judge_does_not_pass(judge):
    def picking(x, table):
        return x * 3, table[(x * 1.1).argmax(-1)]

    inputs = (torch.ones(4, 8, dtype=BF16), randn(8, 3))
    report = judge(picking(*inputs), reference=picking, inputs=inputs)
    assert [finding.check for finding in report.findings] == ["vacuous"]
    assert "no case could judge out1" in str(report)


def test_the_gradient_of_a_routers_weight_is_judged(verify):
    verify = functools.partial(verify, reference=router, inputs=ROUTED, backward=True)
    verify(router).raise_if_failed()
    assert not verify(lambda x, w: router(x, with_gradient_times(-1, w)))

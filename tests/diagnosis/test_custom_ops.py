"""Custom ops, and guardbit's own kernels."""

import guardbit
import pytest
import torch
from small_models import assert_all_judged, decoder, tokens
from torch import nn


def rms(x, weight):
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight).to(x.dtype)


FAULT = {"forward": 1, "backward": 1}


@torch.library.custom_op("diagnosed::rms", mutates_args=())
def custom_rms(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return rms(x, weight * FAULT["forward"])


def rms_backward(context, gradient):
    with torch.enable_grad():
        leaves = [x.detach().requires_grad_() for x in context.saved_tensors]
        return torch.autograd.grad(rms(*leaves), leaves, gradient * FAULT["backward"])


custom_rms.register_autograd(
    rms_backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)


def with_custom_norm():
    model = decoder()
    norm = model.layers[1].norm2
    norm.forward = lambda x: custom_rms(x, norm.weight)
    return model


@pytest.mark.parametrize("key", [custom_rms, torch.ops.diagnosed.rms, "diagnosed::rms"])
def test_a_custom_op_is_listed_until_it_has_a_reference(key, monkeypatch):
    model = with_custom_norm()
    assert guardbit.diagnose(model, tokens()).unjudged == {"diagnosed::rms": 1}
    assert_all_judged(guardbit.diagnose(model, tokens(), references={key: rms}))
    monkeypatch.setitem(FAULT, "forward", 1.02)
    culprit = guardbit.diagnose(model, tokens(), references={key: rms}).culprit
    assert (culprit.op, culprit.module) == ("diagnosed::rms", "layers.1.norm2")


def test_a_custom_op_has_its_gradients_judged(monkeypatch):
    model, settings = with_custom_norm(), {"references": {custom_rms: rms}, "backward": True}
    assert_all_judged(guardbit.diagnose(model, tokens(), **settings))
    monkeypatch.setitem(FAULT, "backward", 1.05)
    culprit = guardbit.diagnose(model, tokens(), **settings).culprit
    assert (culprit.op, culprit.module, culprit.backward) == (
        "diagnosed::rms",
        "layers.1.norm2",
        True,
    )


class Experts(nn.Module):
    def __init__(self, kernel):
        super().__init__()
        self.kernel, self.router = kernel, nn.Linear(128, 4)
        self.gate, self.up = (nn.Parameter(torch.randn(4, 64, 128) / 8) for _ in range(2))
        self.down = nn.Parameter(torch.randn(4, 128, 64) / 512)
        with torch.no_grad():  # One hidden unit far past the others, as real models have.
            self.gate[:, 0] *= 200
            self.up[:, 0] = self.gate[:, 0]

    def forward(self, x):
        ids, weights = torch.ops.guardbit.route(self.router(x[0]), 2)
        return self.kernel(x[0], self.gate, self.up, self.down, ids, weights)[None]


def moe(kernel):
    model = decoder(torch.float16)
    model.layers[0].mlp = Experts(kernel).half()
    return model


def test_the_empty_moe_is_diagnosed_from_its_bad_output():
    model = moe(torch.ops.faults.moe_f16_overflow)
    assert model.generate(tokens(64))[0, 64:].tolist() == [0] * 4
    report = guardbit.diagnose(model.generate, tokens(64))
    culprit = report.culprit
    assert report.verdict == "kernel" and culprit.module == "layers.0.mlp", report
    assert culprit.op == "faults::moe_f16_overflow.moe_ffn" and "past float16's" in culprit.cause
    assert "output is lost" in " ".join(str(report).split()) and "% off" in str(report)
    assert culprit.bundle.stat().st_size < 20_000
    assert guardbit.repro(culprit.bundle).verdict == "wrong"
    assert_all_judged(guardbit.diagnose(moe(torch.ops.guardbit.moe_ffn).generate, tokens(64)))


def test_our_kernels_need_no_references():
    ours = torch.ops.guardbit

    def function(x, w, head, buffer):
        packed, scales = ours.quantize_4bit(w, 64, "nf4")
        again = ours.dequantize_4bit(packed, w.shape, scales, 64, "nf4", w.dtype)
        hidden = ours.gemm_4bit(x, packed, w.shape, scales, 64, "nf4") + x @ again.T
        ours.capture_copy(buffer, hidden, None, 1)
        return ours.lm_head(hidden, head, torch.arange(24), torch.ones(24))[0]

    x, w, head = (torch.randn(rows, 64).bfloat16() / 3 for rows in (24, 64, 100))
    inputs = (x.requires_grad_(), w, head.requires_grad_(), torch.zeros(30, 128).bfloat16())
    assert_all_judged(guardbit.diagnose(function, inputs, backward=True))


def test_a_run_that_judged_nothing_or_lost_its_output_has_not_passed():
    x = torch.randn(8, 8).bfloat16()
    for function in (lambda x: custom_rms(x, x[0]), lambda x: (x + 1).log()):
        report = guardbit.diagnose(function, x)
        assert report.verdict == "clean" and not report.passed and "has not passed" in str(report)
    assert "It starts at aten::log" in " ".join(str(report).split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"references": {"no::op": rms}}, "there is no op"),
        ({"references": {rms: rms}}, "no dispatcher op"),
        ({"references": {custom_rms: "nothing"}}, "is none of"),
        ({"reference": 3}, "not a callable"),
        ({"backward": True}, "no result of the model has a gradient"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(guardbit.UsageError, match=message):
        guardbit.diagnose(lambda x: x.argmax(), torch.ones(3), **arguments)


@torch.library.custom_op("diagnosed::clobbers", mutates_args=())
def clobbers(x: torch.Tensor) -> torch.Tensor:
    return x.zero_() * 2


def test_a_custom_op_may_not_write_what_it_does_not_declare():
    report = guardbit.diagnose(
        lambda x: clobbers(x + 1), torch.ones(32), references={clobbers: lambda x: x * 2}
    )
    assert report.verdict == "kernel" and "writes its argument x" in report.culprit.cause
    with pytest.raises(guardbit.UsageError, match="cannot be used"):
        guardbit.diagnose(custom_rms, (torch.ones(4), torch.ones(4)), references={custom_rms: abs})

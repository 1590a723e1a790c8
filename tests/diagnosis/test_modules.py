"""Modules that are judged against `reference`."""

import copy
from types import SimpleNamespace

import guardbit
import pytest
import torch
import torch.nn.functional as F
from small_models import Layer, Mlp, Norm, convnet, decoder, overflowing, tokens
from torch import nn


def swapped(name, kind, **settings):
    plain = decoder()
    fast = copy.deepcopy(plain)
    module = fast.get_submodule(name)
    module.__class__ = kind
    vars(module).update(settings)
    return fast, plain


class NumpyNorm(Norm):
    """As a Triton or pybind kernel, which the dispatcher does not see."""

    def forward(self, x):
        wide, out = x.detach().float().numpy(), torch.empty(x.shape)
        out.numpy()[:] = wide / ((wide * wide).mean(-1, keepdims=True) + self.eps) ** 0.5
        return (out * self.weight).to(x.dtype)


class SplitLinear(nn.Linear):
    def forward(self, x):
        parts = zip(x.chunk(8, -1), self.weight.chunk(8, -1), strict=True)
        return sum((a.float() @ w.float().T).to(self.sums) for a, w in parts).to(x.dtype)


class FusedMlp(Mlp):
    def forward(self, x):
        return self.down(self.activation(F.linear(x, self.up.weight, self.up.bias)))


class ScaledLayer(Layer):
    def forward(self, x, cache=None):
        x = x.add(self.attention(self.norm1(x), cache), alpha=self.alpha)
        return x + self.mlp(self.norm2(x))


@pytest.mark.parametrize(
    ("name", "kind", "sound", "faulty"),
    [
        ("layers.0.norm2", NumpyNorm, {"eps": 1e-6}, {"eps": 0.05}),
        ("layers.1.mlp.down", SplitLinear, {"sums": torch.float32}, {"sums": torch.bfloat16}),
        ("layers.0.mlp", FusedMlp, {"activation": F.gelu}, {"activation": F.silu}),
        ("layers.1", ScaledLayer, {"alpha": 1}, {"alpha": 1.1}),
    ],
)
def test_a_swapped_module_is_judged_against_its_namesake(name, kind, sound, faulty):
    fast, plain = swapped(name, kind, **sound)
    for reference in (plain, copy.deepcopy(plain).float()):
        report = guardbit.diagnose(fast, tokens(), reference=reference)
        assert report.passed and report.unjudged == {}, report
    fast, plain = swapped(name, kind, **faulty)
    report = guardbit.diagnose(fast, tokens(), reference=plain)
    assert report.verdict == "kernel", report
    assert (report.culprit.op, report.culprit.module) == (kind.__name__, name)
    assert guardbit.repro(report.culprit.bundle).verdict == "wrong" and "replaced" in str(report)


def test_a_weight_that_differs_is_found():
    fast, plain = decoder(), decoder()
    fast.layers[1].attention.out.weight.data[3] = 0
    report = guardbit.diagnose(fast.generate, tokens(), reference=plain.generate)
    assert report.culprit.module == "layers.1.attention.out"


class Gelu(torch.autograd.Function):
    slope = 1

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return F.gelu(x)

    @staticmethod
    def backward(context, gradient):
        return torch.ops.aten.gelu_backward(gradient, context.saved_tensors[0] * Gelu.slope)


def test_a_swapped_module_has_its_gradients_judged(monkeypatch):
    fast, plain = swapped("layers.0.mlp", FusedMlp, activation=Gelu.apply)
    report = guardbit.diagnose(fast, tokens(), reference=plain, backward=True)
    assert report.passed and report.unjudged == {}, report
    monkeypatch.setattr(Gelu, "slope", 1.25)
    culprit = guardbit.diagnose(fast, tokens(), reference=plain, backward=True).culprit
    assert (culprit.module, culprit.backward) == ("layers.0.mlp", True)
    assert all(parameter.grad is None for parameter in fast.parameters())


class QuantisedLinear(nn.Module):
    def __init__(self, plain, top=127, factor=1):
        super().__init__()
        weight = plain.weight.detach().float()
        scale = weight.abs().amax(1, keepdim=True) / top
        self.register_buffer("codes", (weight / scale).round().to(torch.int8))
        self.register_buffer("scale", scale * factor)
        self.bias = plain.bias

    def forward(self, x):
        return F.linear(x, (self.codes * self.scale).to(x.dtype), self.bias)


def quantised(name, **settings):
    fast, plain = decoder(), decoder()
    fast.set_submodule(name, QuantisedLinear(plain.get_submodule(name), **settings))
    return fast, plain


def test_quantised_weights_are_a_note_a_wrong_scale_is_a_fault_and_too_few_bits_are_precision():
    fast, plain = quantised("layers.0.mlp.up")
    report = guardbit.diagnose(fast, tokens(), reference=plain)
    assert report.passed and "quantised weights: QuantisedLinear (1)" in str(report), report
    fast.layers[0].mlp.up.codes[:, -1] = 0
    assert guardbit.diagnose(fast, tokens(), reference=plain).verdict == "kernel"
    for settings, verdict in ({"factor": 1.03}, "kernel"), ({"top": 1}, "precision"):
        fast, plain = quantised("head", **settings)
        report = guardbit.diagnose(fast, tokens(), reference=plain)
        assert (report.verdict, report.culprit.module) == (verdict, "head"), report


def backend(fault):
    def compile_graph(graph, examples):
        return lambda *args: [x * fault for x in graph(*args)]

    return compile_graph


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("fault", [1, 1.1])
def test_a_compiled_module_runs_its_compiled_code(in_place, fault):
    torch.compiler.reset()
    model = decoder()
    if in_place:
        model.layers[1].mlp.compile(backend=backend(fault))
    else:
        model.layers[1].mlp = torch.compile(model.layers[1].mlp, backend=backend(fault))
    for reference in (None, decoder()):
        report = guardbit.diagnose(model, tokens(), reference=reference)
        assert (report.culprit and report.culprit.module) == (
            None if fault == 1 else "layers.1.mlp"
        )
        assert report.unjudged == {}


@pytest.mark.parametrize("fault", [1, 1.1])
def test_a_compiled_model_is_held_to_its_source(fault):
    torch.compiler.reset()
    report = guardbit.diagnose(torch.compile(decoder(), backend=backend(fault)), tokens())
    assert report.verdict == ("clean" if fault == 1 else "kernel"), report
    assert report.passed == (fault == 1), report


def test_a_function_is_judged_whole():
    x = torch.randn(16, 64).bfloat16()
    assert guardbit.diagnose(lambda x: x.float().tanh().to(x), x, reference=torch.tanh).passed
    assert guardbit.diagnose(F.softsign, x, reference=torch.tanh).culprit.op == "softsign"


def test_children_that_were_fused_are_judged_together():
    plain, x = convnet()
    plain, x = plain[:3].float().eval(), x.float()
    plain[1].running_var.fill_(3)
    fast = copy.deepcopy(plain)
    fast[0], fast[1] = nn.utils.fuse_conv_bn_eval(plain[0], plain[1]), nn.Identity()
    assert guardbit.diagnose(fast, x, reference=plain).passed
    fast[0].bias.data[2] += 0.01
    assert guardbit.diagnose(fast, x, reference=plain).verdict == "kernel"


def test_an_overflow_that_the_reference_shares_is_precision():
    torch.compiler.reset()
    model = overflowing()
    model.layers[1].compile(backend=backend(1))
    report = guardbit.diagnose(model, tokens())
    assert (report.verdict, report.culprit.module) == ("precision", "layers.1.mlp.down"), report


def test_neither_model_keeps_anything_of_a_diagnosis():
    fast, plain = swapped("layers.0.mlp", FusedMlp, activation=F.silu)
    plain.float()
    before = [*fast.parameters(), *plain.parameters()]
    assert guardbit.diagnose(fast, tokens(), reference=plain, backward=True).verdict == "kernel"
    assert [*map(id, before)] == [*map(id, (*fast.parameters(), *plain.parameters()))]


class Configured(Mlp):
    def forward(self, x):
        return self.down(self.config.activation(self.up(x)))


def test_a_difference_that_no_attribute_shows_is_found_by_the_output():
    def with_activation(function):
        return swapped("layers.1.mlp", Configured, config=SimpleNamespace(activation=function))[0]

    plain = with_activation(F.gelu)
    report = guardbit.diagnose(
        with_activation(F.relu6), tokens(), reference=with_activation(F.relu)
    )
    assert report.passed
    report = guardbit.diagnose(with_activation(torch.cos).generate, tokens(), reference=plain)
    assert report.culprit.module == "layers.1.mlp"
    x = torch.randn(64)
    assert guardbit.diagnose(nn.Tanh().forward, x, reference=nn.GELU().forward).verdict == "kernel"


def test_a_hook_is_a_difference():
    fast = decoder()
    fast.norm.register_forward_hook(lambda _, args, out: out * 1.02)
    assert guardbit.diagnose(fast, tokens(), reference=decoder()).culprit.module == "norm"


@pytest.mark.parametrize(("tail", "verdict"), [(1, "clean"), (0, "kernel")])
def test_a_layer_may_quantise_its_input_too(tail, verdict):
    def rounded(_, args):
        step = args[0].float().abs().amax(-1, keepdim=True).clamp(1e-9) / 127
        x = ((args[0] / step).round() * step).to(args[0].dtype)
        x[..., -8:] *= tail if x.dim() == 3 else 1
        return x

    fast, plain = quantised("layers.0.mlp.up")
    fast.layers[0].mlp.up.register_forward_pre_hook(rounded)
    assert guardbit.diagnose(fast, tokens(), reference=plain).verdict == verdict

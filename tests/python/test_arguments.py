"""Arguments as they are really passed: by name, nested, from a function, and inside modules."""

import collections
import copy
import enum
import functools

import guardbit
import pytest
import torch
import torch.nn.functional as F
from test_reference import BF16, command, randn
from torch import nn

Tables = collections.namedtuple("Tables", "cos sin")
Gate = enum.Enum("Gate", "SILU GELU")
X = randn(8, 64, dtype=torch.float32)


@pytest.fixture
def verify(tmp_path):
    return functools.partial(guardbit.verify, out=tmp_path, shrink_seconds=0)


def script_of(bundle, folder):
    command("repro", bundle, "--report", "report", cwd=folder)
    return (folder / "report/repro.py").read_text().replace("NotImplemented", "KERNEL")


def test_arguments_and_results_are_any_pytree(verify):
    def reference(x, tables, gate, bounds):
        act = F.silu if gate is Gate.SILU else F.gelu
        return {"a": act(x) * tables.cos, "b": [None, (x * tables.sin).clamp(*bounds)]}

    def reordered(**arguments):
        return dict(reversed(reference(**arguments).items()))

    def swapped(tables, **arguments):
        return reference(tables=Tables(*tables[::-1]), **arguments)

    inputs = {"tables": Tables(X.cos(), X.sin()), "x": X, "gate": Gate.SILU, "bounds": (-1.5, 2.0)}
    verify = functools.partial(verify, reference=reference, inputs=inputs)
    report = verify(reordered, fixed="tables")
    report.raise_if_failed()
    assert not any("in=tables" in result["id"] for result in report.results)
    assert not verify(swapped)
    assert not verify(lambda **kw: dict(zip("ac", reference(**kw).values(), strict=True)))


def test_a_bundle_keeps_the_structure(verify, tmp_path):
    def reference(x, pair, scale):
        return {"sum": x * pair[0] + pair[1]["bias"] * scale[0]}

    def off(x, pair, scale):
        return {"sum": x * pair[0]}

    inputs = {"x": X, "pair": (X[0], {"bias": X[1]}), "scale": [0.5]}
    bundle = verify(off, reference=reference, inputs=inputs).bundle
    assert not guardbit.repro(bundle, off) and guardbit.repro(bundle, reference)
    exec(script_of(bundle, tmp_path), {"KERNEL": reference})
    with pytest.raises(AssertionError):
        exec(script_of(bundle, tmp_path), {"KERNEL": off})


def test_an_object_that_hides_tensors_is_refused(verify):
    class Cache:
        def __init__(self):
            self.layers = [X]

    with pytest.raises(guardbit.UsageError, match="arg1 is a Cache with tensors inside"):
        verify(torch.add, reference=torch.add, inputs=(X, Cache()))


def block_scaled(a, b, scales):
    return (a.float() * scales.repeat_interleave(128, 1)[:, : a.size(1)]) @ b.float().T


def by_tiles(a, b, scales, whole_blocks=False):
    total = 0
    for k in range(0, a.size(1), 64):
        is_last_half = whole_blocks and k // 128 == a.size(1) // 128 > 0
        part = a[:, k : k + 64].float() @ b[:, k : k + 64].float().T
        total = total + part * (1 if is_last_half else scales[:, k // 128, None])
    return total


def test_a_function_makes_inputs_whose_sizes_are_tied(verify):
    def make(M=4, K=256):
        a, b = (torch.randn(rows, K).to(torch.float8_e4m3fn) for rows in (M, 8))
        return a, b, torch.rand(M, -(-K // 128)) + 0.5

    state = torch.get_rng_state()
    verify = functools.partial(verify, reference=block_scaled, inputs=make)
    verify = functools.partial(verify, supports={"K": {"multiple_of": 64, "max": 512}})
    verify(by_tiles).raise_if_failed()
    assert torch.equal(state, torch.get_rng_state())
    faulty = functools.partial(by_tiles, whole_blocks=True)
    report = verify(faulty, shrink_seconds=10)
    assert next(r for r in report.results if r["shrunk"])["shrunk"][0].startswith("to M=1, K=192")
    assert not guardbit.repro(report.bundle, faulty) and guardbit.repro(report.bundle, by_tiles)


def test_a_function_of_sizes_needs_defaults(verify):
    with pytest.raises(guardbit.UsageError, match="its size T needs a default"):
        verify(torch.neg, reference=torch.neg, inputs=lambda T: torch.randn(T))


def test_a_reference_is_verified_in_each_of_several_dtypes(verify):
    def norm(x):
        return (x.float() * x.float().square().mean(-1, True).add(1e-5).rsqrt()).to(x.dtype)

    def through_float16(x):
        return norm(x).half().to(x.dtype)

    verify = functools.partial(verify, reference=norm, inputs=X.half())
    report = verify(norm, dtype=["bf16", torch.float16, "Float32"])
    report.raise_if_failed()
    assert {"bfloat16", "float16", "float32"} < {
        w for r in report.results for w in r["id"].split("/")
    }
    assert verify(through_float16)
    failed = {f.case for f in verify(through_float16, dtype=["f16", "f32"]).findings}
    assert failed and all("float32" in case for case in failed)


class Norm(nn.Module):
    def __init__(self, uses_bias=True):
        super().__init__()
        self.gamma, self.beta = nn.Parameter(torch.ones(64)), nn.Parameter(torch.zeros(64))
        self.uses_bias = uses_bias

    def forward(self, x):
        scaled = F.layer_norm(x.double(), (64,)).float() * self.gamma
        return scaled + self.beta if self.uses_bias else scaled


def test_a_modules_weights_vary_and_are_put_back(verify, tmp_path):
    reference, faulty = nn.LayerNorm(64), Norm(uses_bias=False)
    verify = functools.partial(verify, reference=reference, inputs=X)
    verify(Norm()).raise_if_failed()
    report = verify(faulty)
    assert not report and verify(faulty, vary_weights=False)
    assert (faulty.gamma == 1).all() and (reference.bias == 0).all()
    assert isinstance(faulty.gamma, nn.Parameter)
    assert not guardbit.repro(report.bundle, faulty) and guardbit.repro(report.bundle, reference)
    exec(script_of(report.bundle, tmp_path), {"KERNEL": Norm()})
    with pytest.raises(AssertionError):
        exec(script_of(report.bundle, tmp_path), {"KERNEL": faulty})


def test_weights_that_the_kernel_holds_out_of_reach_stay_and_are_named(verify):
    class Packed(nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.weight, self.bias = layer.weight, layer.bias
            self.packed = layer.weight.detach().T.contiguous()

        def forward(self, x):
            return x @ self.packed + self.bias

    layer = nn.Linear(64, 16)
    for kernel, names in ((Packed(layer), "weight,"), (lambda x: layer(x), "weight, bias,")):
        report = verify(kernel, reference=layer, inputs=X)
        report.raise_if_failed()
        assert f"other values of {names} and" in " ".join(str(report).split())


def test_a_small_buffer_does_not_excuse_an_ignored_weight(verify):
    faulty = Norm(uses_bias=False)
    faulty.register_buffer("workspace", torch.zeros(1))
    assert not verify(faulty, reference=nn.LayerNorm(64), inputs=X)


def test_weights_of_other_names_are_matched_by_their_values(verify):
    kernel = Norm()
    kernel._parameters = dict(reversed(kernel._parameters.items()))
    verify(kernel, reference=nn.LayerNorm(64), inputs=X).raise_if_failed()


def test_a_modules_weights_have_gradients(verify):
    class Frozen(Norm):
        def forward(self, x):
            return F.layer_norm(x, (64,), self.gamma.detach(), self.beta)

    verify = functools.partial(verify, reference=nn.LayerNorm(64), inputs=X, backward=True)
    verify(Norm()).raise_if_failed()
    assert "grad_self_weight" in verify(Frozen()).findings[0].message


def test_batch_norm_must_update_its_statistics(verify):
    reference = nn.BatchNorm1d(64)
    slow = nn.BatchNorm1d(64, momentum=0.01)
    verify = functools.partial(verify, reference=reference, inputs=X)
    verify(copy.deepcopy(reference)).raise_if_failed()
    assert "running_mean_after" in verify(slow).findings[0].message
    assert reference.num_batches_tracked == 0 and (slow.running_var == 1).all()
    assert verify(slow, vary_weights=False) and reference.num_batches_tracked == 0


def test_a_module_is_cast_with_its_inputs(verify):
    layer = nn.Linear(64, 16, bias=False)
    verify(layer, reference=layer, inputs=X, dtype=BF16).raise_if_failed()
    assert layer.weight.dtype == torch.float32

"""`reference=` as a user meets it."""

import functools
import json
import math
import os
import pickle
import subprocess
import sys
from pathlib import Path

import guardbit
import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
import torch.nn.functional as F
from _guardbit_launcher import LIBRARIES
from fused_kernels import in_parts, truncated

BF16 = torch.bfloat16
PROGRAM = Path(os.environ.get("GUARDBIT_BUILD", LIBRARIES), "guardbit")
STORED = Path(__file__).parents[1] / "formats" / "bundle-traced-1.safetensors"


def randn(*shape, dtype=BF16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def swiglu(x, gate, up):
    return (F.silu(x.float() @ gate.float().T) * (x.float() @ up.float().T)).to(x.dtype)


def fused(x, gate, up):
    return (F.silu(in_parts(x, gate)) * in_parts(x, up)).to(x.dtype)


def truncating(x, gate, up):
    return truncated(F.silu(in_parts(x, gate)) * in_parts(x, up))


def without_the_tail(x, gate, up):
    whole = max(x.size(1) // 32 * 32, min(x.size(1), 32))
    return fused(x[:, :whole], gate[:, :whole], up[:, :whole])


INPUTS = (randn(24, 64), randn(40, 64) / 8, randn(41, 64)[1:] / 8)
SIZES = {"x": "M K", "gate": "N K", "up": "N K"}


@pytest.fixture
def verify(tmp_path):
    return functools.partial(guardbit.verify, reference=swiglu, inputs=INPUTS, out=tmp_path)


def seen_by_the_kernel(verify, reference, inputs, **settings):
    calls = []

    def kernel(*arguments):
        # To keep tensors would be a leak, and a view's whole storage may be gigabytes.
        calls.append(pickle.dumps([x.clone() if torch.is_tensor(x) else x for x in arguments]))
        return reference(*arguments)

    verify(kernel, reference=reference, inputs=inputs, **settings).raise_if_failed()
    return [*map(pickle.loads, calls)]


def command(*arguments, cwd):
    environment = os.environ | {"GUARDBIT_PYTHON": sys.executable}
    return subprocess.run(
        [PROGRAM, *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )


def test_the_examples_are_judged_and_then_varied(verify):
    report = verify(fused)
    report.raise_if_failed()
    ids = [result["id"] for result in report.results]
    assert ids[0] == "traced-swiglu/given"
    for word in ("/ties/", "/outliers/", "/tiny/", "/nonfinite/", "/transposed", "/offset"):
        assert any(word in each for each in ids), word


@pytest.mark.parametrize("dtype", [BF16, torch.float16, torch.float32])
def test_a_reference_passes_against_itself_at_any_size(verify, dtype):
    def ffn(x, gate, up):
        return (F.silu(x @ gate.T) * (x @ up.T)) @ gate

    inputs = [x.to(dtype) for x in INPUTS]
    verify(ffn, reference=ffn, inputs=inputs, sizes=SIZES).raise_if_failed()


def test_one_long_sum_that_moves_every_output_is_no_bias():
    def chain(terms):
        shuffled = np.random.default_rng(0).permutation(terms.numpy())
        return torch.tensor(np.cumsum(shuffled, dtype=np.float32)[-1])

    def low_rank(x, down, up):
        return (x @ down) * up

    def shares(x):
        return x / x.sum()

    for seed in range(40):
        generator = torch.Generator().manual_seed(seed)
        x, down, up = torch.randn(3, 8192, generator=generator)
        guardbit.judge(
            chain(x * down) * up, reference=low_rank, inputs=(x, down, up)
        ).raise_if_failed()
        x = x.abs()
        guardbit.judge(x / chain(x), reference=shares, inputs=(x,)).raise_if_failed()
    assert not guardbit.judge(x / chain(x) * (1 + 2e-5), reference=shares, inputs=(x,))


def test_a_rounding_is_allowed_only_where_the_dtypes_show_it(verify):
    def stepwise(x, gate, up):
        return F.silu(x @ gate.T) * (x @ up.T)

    assert verify(fused, reference=stepwise)
    report = verify(stepwise, shrink_seconds=0)
    assert "narrow intermediate" in {r["cause"]["kind"] for r in report.results if r["cause"]}
    assert set(report.looser_contract["may_round"]) == {"mm", "mm_1", "silu"}
    assert verify(stepwise, contract=report.looser_contract)


def test_a_rounding_costs_no_range(verify):
    def squares(x):
        return (x * x).mean(-1).sqrt()

    report = verify(squares, reference=squares, inputs=[randn(8, 16, dtype=torch.float16) * 300])
    assert [(f.check, f.case) for f in report.findings] == [("range", "traced-squares/given")]
    assert '"mul" reaches' in report.findings[0].message


def test_a_cast_is_optional_unless_it_is_required(verify):
    def through_fp8(mark):
        return lambda x: mark(x.clamp(-400, 400).to(torch.float8_e4m3fn)).to(BF16) * 3

    optional, required = through_fp8(lambda x: x), through_fp8(guardbit.required)
    skipping = lambda x: x.clamp(-400, 400) * 3  # noqa: E731
    assert verify(skipping, reference=optional, inputs=INPUTS[:1])
    assert not verify(skipping, reference=required, inputs=INPUTS[:1], shrink_seconds=0)
    assert verify(required, reference=required, inputs=INPUTS[:1])


def test_only_named_sizes_vary_and_a_failure_shrinks(verify):
    assert verify(without_the_tail)
    assert verify(without_the_tail, sizes=SIZES, supports={"K": {"multiple_of": 32}})
    report = verify(without_the_tail, sizes=SIZES)
    failure = next(result for result in report.results if result["shrunk"])
    assert failure["shrunk"][0].startswith("to M=1, K=33, N=1")
    assert failure["cause"]["kind"] == "dropped tail"


def test_fixed_and_boolean_arguments_stay_as_given(verify):
    def scaled(x, scale, ids, keep, eps, mode, flag, dtype, nothing):
        assert (eps, mode, flag, dtype, nothing) == (0.5, "none", True, torch.float32, None)
        return (x[ids].float() * scale * keep + eps).to(dtype)

    inputs = [randn(6, 8), randn(8), torch.tensor([5, 0, 2]), torch.arange(8) > 2]
    inputs += [0.5, "none", True, torch.float32, None]
    calls = seen_by_the_kernel(verify, scaled, inputs, fixed=["Scale", "ids", "eps"])
    assert all(torch.equal(call[i], inputs[i]) for call in calls for i in (1, 2, 3))
    assert len({call[0].float().nansum().item() for call in calls}) > 10


def test_a_range_limits_an_argument(verify):
    calls = seen_by_the_kernel(
        verify, torch.add, [randn(9, 8).clamp(0.5, 2), randn(9, 8)], ranges={0: (0.3, 2.1)}
    )
    assert all(call[0].min() >= 0.3 and call[0].max() <= 2.1 for call in calls)
    assert any(call[1].abs().max() > 100 for call in calls)


def test_inputs_on_which_the_reference_fails_are_left_out_and_shown(verify):
    def logarithm(x, y):
        return (x.float() - y.float()).log().to(BF16)

    report = verify(logarithm, reference=logarithm, inputs=[randn(8, 8) + 9, randn(8, 8)])
    assert report and "the reference gives NaN" in str(report)


def router(x, w):
    return (x @ w.T).topk(2).indices


def test_a_near_tie_is_undecided_and_a_clear_mistake_is_wrong(tmp_path):
    judge = functools.partial(guardbit.judge, reference=router, out=tmp_path)
    x, w = randn(200, 64), randn(16, 64)
    precise = in_parts(x, w).topk(2).indices
    assert not torch.equal(precise, router(x, w))
    for ids in (precise, router(x, w)):
        report = judge(ids, inputs=(x, w))
        assert report and 0 < report.undecided < 60
        assert f"{report.undecided} output elements" in str(report)
    assert not judge(in_parts(x, w).topk(3).indices[:, ::2], inputs=(x, w))


def test_what_follows_from_a_near_tie_is_undecided_too(tmp_path):
    def pick(scores, table):
        return table[scores.argmax(-1)] * 2 + torch.where(scores[:, :1] > 1.1, 8, 0)

    def reference(x, w, table):
        return pick(x @ w.T, table)

    judge = functools.partial(guardbit.judge, reference=reference, out=tmp_path)
    inputs = (randn(300, 64), randn(16, 64), randn(16, 5))
    precise = pick(in_parts(*inputs[:2]), inputs[2])
    report = judge(precise, inputs=inputs)
    assert report and report.undecided % 5 == 0 and 0 < report.undecided < 200
    assert not torch.equal(precise, reference(*inputs))
    # Undecided elements must not water down the statistics of the others.
    assert not judge(precise * 1.01, inputs=inputs)


def test_a_result_that_is_all_undecided_does_not_pass(tmp_path):
    def reference(x, table):
        return table[(x * 1.1).argmax(-1)]

    inputs = (torch.ones(4, 8, dtype=BF16), torch.zeros(8, 3, dtype=BF16))
    report = guardbit.judge(reference(*inputs), reference=reference, inputs=inputs, out=tmp_path)
    assert [finding.check for finding in report.findings] == ["vacuous"]


def test_a_module_is_a_reference_with_its_weights(verify):
    layer = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.GELU()).to(BF16)
    assert verify(layer, reference=layer, inputs=INPUTS[:1], sizes={0: "tokens _"})
    report = verify(lambda x: F.gelu(x @ layer[0].weight.T), reference=layer, inputs=INPUTS[:1])
    assert not guardbit.repro(report.bundle) and guardbit.repro(report.bundle, layer)


def test_a_compiled_reference_and_one_that_reads_data_are_traced(verify):
    assert verify(fused, reference=torch.compile(swiglu, backend="eager"))
    assert verify(fused, reference=lambda *args: swiglu(*(x.data for x in args)))


def test_a_kernel_is_verified_on_another_device(verify):
    def by_way_of_the_host(*args):
        return fused(*(x.cpu() for x in args)).to(args[0].device)

    assert verify(swiglu, device="sim")
    assert verify(swiglu, inputs=[x.to("sim") for x in INPUTS], backward=True)
    assert verify(by_way_of_the_host, device="sim").findings[0].check == "placement"


def test_the_shape_of_a_result_with_no_axes_is_checked(tmp_path):
    judge = functools.partial(guardbit.judge, reference=torch.sum, inputs=INPUTS[:1], out=tmp_path)
    assert judge(INPUTS[0].sum())
    assert [finding.check for finding in judge(INPUTS[0].sum().view(1)).findings] == ["placement"]


def test_gradients_are_verified(verify):
    def forward_only(x, gate, up):
        return fused(x.detach(), gate, up)

    assert verify(fused, backward=True)
    report = verify(forward_only, backward=True)
    assert all("grad_x" in f.message for f in report.findings if f.check == "bound")
    assert not guardbit.repro(report.bundle, forward_only) and guardbit.repro(report.bundle, fused)
    assert report.results[0]["shrunk"][0].startswith("to x.0=1, x.1=1, gate.0=1")
    only_weights = [INPUTS[0], *(w.clone().requires_grad_() for w in INPUTS[1:])]
    assert verify(forward_only, inputs=only_weights, backward=True)
    no_gradient = verify(lambda *args: fused(*args).detach(), backward=True, shrink_seconds=0)
    assert "has no gradient" in no_gradient.findings[0].message


def test_a_gradient_that_the_reference_blocks_must_be_zero(verify):
    def blocked(x, gate, up):
        return swiglu(x, gate, up.detach())

    inputs = [x.clone().requires_grad_() for x in INPUTS]
    verify = functools.partial(verify, reference=blocked, inputs=inputs, backward=True)
    assert verify(blocked)
    assert "grad_up" in verify(fused, shrink_seconds=0).findings[0].message


@pytest.mark.parametrize("dtype", [BF16, torch.float16])
def test_attention_allows_the_backward_pass_of_flash_attention(verify, dtype):
    def attention(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    def by_softmax(q, k, v):
        return attention(q.float(), k.float(), v.float()).to(dtype)

    def slightly_off(q, k, v):
        return by_softmax(q.detach() + (q - q.detach()) * 1.02, k, v)

    inputs = list(randn(3, 1, 2, 32, 64, dtype=dtype))
    verify = functools.partial(verify, reference=attention, inputs=inputs, backward=True)
    for sound in (attention, by_softmax):
        verify(sound, shrink_seconds=0).raise_if_failed()
    assert not verify(slightly_off, shrink_seconds=0)


def test_attention_within_a_module_has_gradients(verify):
    torch.manual_seed(0)
    layer = torch.nn.MultiheadAttention(16, 2)

    def attend(x):
        return layer(x, x, x, need_weights=False)  # The second result is None.

    inputs = [randn(8, 1, 16, dtype=torch.float32)]
    verify(attend, reference=attend, inputs=inputs, backward=True).raise_if_failed()


def test_gelu_may_have_the_error_of_an_erf(tmp_path):
    x = torch.linspace(-6, 6, 200_000)
    assert guardbit.judge(F.gelu(x), reference=F.gelu, inputs=x, out=tmp_path)
    assert not guardbit.judge(F.gelu(x) + x * 2e-6, reference=F.gelu, inputs=x, out=tmp_path)


def test_int8_goes_in_and_comes_out(verify):
    def requantise(codes, scales, whole=torch.round):
        return whole(codes * scales.float()).clamp(-128, 127).to(torch.int8)

    inputs = [(randn(16, 40) * 30).to(torch.int8), randn(16, 40)]
    verify = functools.partial(verify, reference=requantise, inputs=inputs)
    verify(requantise).raise_if_failed()
    report = verify(functools.partial(requantise, whole=torch.trunc))
    assert not guardbit.repro(report.bundle) and guardbit.repro(report.bundle, requantise)


def test_an_example_of_zeros_is_varied_and_gets_no_negative_value(verify):
    inputs = [randn(8, 8), torch.zeros(8, dtype=BF16)]
    states = [call[1] for call in seen_by_the_kernel(verify, torch.add, inputs)]
    assert not any((state < 0).any() for state in states)
    assert any((state > 0).any() for state in states)


def test_baselines_hold_bits_and_know_the_reference(verify, tmp_path):
    verify = functools.partial(verify, baselines=tmp_path / "baselines")
    statuses = lambda report: {result["status"] for result in report.results}  # noqa: E731
    verify(fused).accept()
    assert statuses(verify(fused)) == {"pass"}
    reordered = verify(lambda *args: fused(*(x.flip(1) for x in args)))
    assert any("bits differ" in finding.message for finding in reordered.findings)

    def looser(x, gate, up):
        return F.silu(x @ gate.T) * (x @ up.T)

    looser.__name__ = "swiglu"
    changed = verify(fused, reference=looser)
    assert not changed
    assert {r["status"] for r in changed.results if "nonfinite" not in r["id"]} == {"new"}


def test_a_bundle_holds_the_graph_and_runs_without_the_reference(verify, tmp_path):
    report = verify(truncating)
    assert "truncated" in report.cause
    done = command("repro", report.bundle, cwd=tmp_path)
    assert done.returncode == 1 and "No kernel was run" in done.stdout

    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "def mended(x, gate, up):\n"
        "    a, b = (x.float() @ w.float().T for w in (gate, up))\n"
        "    return (a * a.sigmoid() * b).to(x.dtype)\n"
    )
    kernel = ("--load", "mine.py", "--kernel", "mended")
    done = command("repro", report.bundle, *kernel, "--add-case", "cases", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    done = command("run", "cases", "--load", "mine.py", cwd=tmp_path)
    assert done.returncode == 0 and "1 case" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("backward", [False, True])
def test_an_exported_script_tells_the_kernels_apart(verify, tmp_path, backward):
    def doubling(x, gate, up):
        return fused(x, gate, up) * 2

    bundle = verify(doubling, backward=backward, shrink_seconds=0).bundle
    command("repro", bundle, "--report", "report", cwd=tmp_path)
    script = (tmp_path / "report/repro.py").read_text().replace("NotImplemented", "KERNEL")
    exec(script, {"KERNEL": fused})
    with pytest.raises(AssertionError):
        exec(script, {"KERNEL": doubling})


def test_a_stored_bundle_of_format_1_opens():
    assert not guardbit.repro(STORED, truncating)
    assert guardbit.repro(STORED, fused)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda d: d.update(format_version=2), "format version 2"),
        (lambda d: d["graph"]["steps"][-1].update(op="system"), "unknown"),
        (lambda d: d["graph"]["steps"][-1].update(args=[99, 0]), "no valid"),
        (lambda d: d["graph"]["steps"][-1].update(shape=[1 << 40]), "too large"),
        (lambda d: d["graph"]["steps"][-1].update(shape=[7]), "another shape"),
        (lambda d: d["graph"]["steps"][0].update(shape=[9, 9]), "another shape"),
        (lambda d: d["signature"].update(name="../x"), "no plain name"),
        (lambda d: d["signature"].update(differentiated=["y"]), "needs an argument"),
        (lambda d: d.pop("signature"), "malformed"),
    ],
)
def test_a_damaged_graph_is_refused(tmp_path, damage, words):
    with safetensors.safe_open(STORED, "pt") as file:
        document = json.loads(file.metadata()["graph"])
    damage(document)
    tensors = safetensors.torch.load_file(STORED)
    safetensors.torch.save_file(
        tensors, tmp_path / "x.safetensors", {"graph": json.dumps(document)}
    )
    case = {"name": "x", "reference": "x.safetensors", "kernel": "aten::addcmul"}
    (tmp_path / "x.json").write_text(json.dumps({"format_version": 1, "cases": [case]}))
    done = command("run", "x.json", cwd=tmp_path)
    assert done.returncode == 2 and words in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda x: x.igamma(x), "aten.igamma"),
        (lambda x: torch.fft.rfft(x.float()).abs(), "_fft_r2c"),
        (lambda x: torch.from_numpy(x.float().numpy() * 2), "outside PyTorch"),
        (lambda x: torch.tensor([x[0, 0], x[0, 1]]) * x[:, :2], "cannot be traced"),
        (lambda x: {"y": "x"}, "must return tensors"),
        (lambda x: F.dropout(x), "random"),
        (lambda x: x.double() * 3, "float64"),
        (lambda x: x[99], "the reference raised IndexError"),
        (lambda x: None, "returns nothing"),
    ],
)
def test_what_cannot_be_traced_is_an_error_that_names_it(reference, words):
    with pytest.raises(guardbit.UsageError, match=words):
        guardbit.judge(INPUTS[0], reference=reference, inputs=INPUTS[:1])


def test_an_axis_that_can_only_be_broadcast_has_not_varied(verify):
    with pytest.raises(guardbit.UsageError, match="no other size for K"):
        verify(torch.mul, reference=torch.mul, inputs=[randn(4, 96), randn(96)], sizes={0: "M K"})


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"op": "linear"}, "either"),
        ({"inputs": None}, "example"),
        ({"fixed": ["gaet"]}, "none of the arguments x, gate, up"),
        ({"ranges": {"x": (2, 1)}}, "low, high"),
        ({"ranges": {"x": (math.nan, 1)}}, "low, high"),
        ({"sizes": {"x": "M"}}, "needs 2 names"),
        ({"sizes": {"x": "M M"}}, "both 24 and 64"),
        ({"sizes": {"x": "_ K"}}, "no other size for K"),
        ({"invariant": "batch", "backward": True}, "independent"),
        ({"reference": None, "op": "linear", "backward": True}, "`backward` needs"),
    ],
)
def test_a_bad_request_is_refused(verify, settings, words):
    with pytest.raises(guardbit.UsageError, match=words):
        verify(fused, **settings)

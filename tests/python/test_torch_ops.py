"""torch.ops.guardbit.* under opcheck, torch.compile and autograd."""

import json
import subprocess
import sys

import guardbit
import pytest
import torch
from _guardbit_launcher import LIBRARIES
from safetensors.torch import save_file
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._pytree import tree_leaves, tree_map_only

pytestmark = pytest.mark.skipif(bool(guardbit._libraries.PROBLEM), reason="needs the LibTorch part")

ops = torch.ops.guardbit
BF16, F16 = torch.bfloat16, torch.float16
HOOK = "blocks.0.hook_resid_post"


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def columns(*shape, dtype=torch.float32, grad=False):
    """A tensor that is not contiguous, so that a result that takes after its strides shows."""
    return torch.randn(*shape[:-2], shape[-1], shape[-2]).mT.to(dtype).requires_grad_(grad)


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    def load(width):
        folder = tmp_path_factory.mktemp("gpt2")
        shapes = {"wte.weight": (11, width), "wpe.weight": (16, width)}
        for name in ("h.0.ln_1", "h.0.ln_2", "ln_f"):
            shapes |= {f"{name}.weight": (width,), f"{name}.bias": (width,)}
        layers = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4)}
        for name, (rows, out) in (layers | {"mlp.c_proj": (4, 1)}).items():
            shapes[f"h.0.{name}.weight"] = (rows * width, out * width)
            shapes[f"h.0.{name}.bias"] = (out * width,)
        save_file({k: torch.randn(v) / 4 for k, v in shapes.items()}, folder / "model.safetensors")
        config = {"vocab_size": 11, "n_positions": 16, "n_embd": width, "n_head": 2, "n_layer": 1}
        (folder / "config.json").write_text(json.dumps(config | {"model_type": "gpt2"}))
        return ops.load_gpt2(str(folder), torch.device("cpu"))

    return load


def weight_4bit(nested=False):
    packed, absmax = ops.quantize_4bit(torch.randn(7, 64), 32, "nf4")
    if not nested:
        return (packed, [7, 64], absmax, 32, "nf4"), ()
    scales = torch.randint(256, absmax.shape, dtype=torch.uint8), torch.rand(256), torch.rand(())
    return (packed.view(-1).view(F16), [7, 64], torch.rand(1), 32, "fp4"), scales


def gemm(a, bias=None, nested=False):
    weight, scales = weight_4bit(nested)
    return a, *weight, bias, *scales


def dequantize(dtype, nested=False):
    weight, scales = weight_4bit(nested)
    return *weight, dtype, *scales


def head(t, dtype=BF16, grad=True):
    hidden, weight = columns(t, 8, dtype=dtype, grad=grad), columns(600, 8, dtype=dtype, grad=grad)
    return hidden, weight, torch.randint(600, (t,)), torch.rand(t) + 0.5


def experts(t):
    return torch.randint(-1, 3, (t, 2))


def ffn(t, grad=False):
    gate, up, down = (columns(3, *shape, dtype=F16) for shape in [(6, 8), (6, 8), (8, 6)])
    return columns(t, 8, dtype=F16, grad=grad), gate, up, down, experts(t), columns(t, 2)


# For each sample: its op, its arguments for t tokens, and its options.
SAMPLES = {
    "capture_copy": (lambda t: (torch.randn(20, 12).half(), columns(t, 4), None, 1), {}),
    "capture_copy/residual": (
        lambda t: (columns(20, 12), columns(t, 4, dtype=BF16, grad=True), columns(t, 4), 2),
        {},
    ),
    "expert_matmul": (
        lambda t: (columns(t, 2, 8), columns(3, 6, 8, dtype=F16), experts(t)),
        {"scaling": "l2"},
    ),
    "moe_ffn": (ffn, {}),
    "route": (
        lambda t: (columns(t, 6, dtype=BF16), 2),
        {"scoring": "sigmoid", "renormalize": True},
    ),
    "gemm_4bit": (lambda t: gemm(columns(t, 64, grad=True)), {}),
    "gemm_4bit/nested": (
        lambda t: gemm(
            columns(2, t, 64, dtype=BF16, grad=True),
            torch.randn(7, dtype=BF16, requires_grad=True),
            nested=True,
        ),
        {},
    ),
    "quantize_4bit": (lambda t: (columns(t, 33, dtype=BF16, grad=True), 32, "fp4"), {}),
    "dequantize_4bit": (lambda t: dequantize(BF16), {}),
    "dequantize_4bit/nested": (lambda t: dequantize(torch.float32, nested=True), {}),
    "lm_head": (head, {}),
    "lm_head/disabled": (lambda t: head(t, torch.float32), {"chunk_size": "disabled"}),
    "lm_head/none": (head, {"chunk_size": None}),
    "lm_head/auto": (head, {"chunk_size": "auto"}),
    "lm_head/512": (lambda t: head(t, F16), {"chunk_size": 512}),
    "lm_head_backward": (lambda t: (*head(t, torch.float32, grad=False), torch.randn(t)), {}),
    "lm_head_backward/512": (lambda t: (*head(t, grad=False), torch.randn(t)), {"chunk_size": 512}),
    "_lm_head_with_sums": (lambda t: head(t, grad=False), {"chunk_size": 512}),
    "_lm_head_backward_from_sums": (
        lambda t: (*head(t, grad=False), torch.randn(t), torch.rand(t, 4) + 1),
        {"chunk_size": 512},
    ),
    "activations": (lambda t: (torch.randint(11, (2, t)), HOOK), {}),
    "activations/options": (
        lambda t: (torch.randint(11, (2, t)), "blocks.0.attn.hook_z"),
        {"autocast": True, "d_in": 4, "head": 1, "start": 1, "stop": -1, "step": 2}
        | {"store_device": torch.device("cpu")},
    ),
}


@pytest.fixture(params=SAMPLES)
def sample(request, gpt2):
    name = request.param.partition("/")[0]
    make, options = SAMPLES[request.param]
    model = (gpt2(8),) if name == "activations" else ()
    return getattr(ops, name), lambda t: (*model, *make(t)), options


def everything(function, arguments):
    """The results, the arguments afterwards and their gradients."""
    arguments = tree_map_only(
        torch.Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), arguments
    )
    tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
    results = [x for x in tree_leaves(function(*arguments)) if x is not None]
    for result in results:
        if result.requires_grad:
            result.backward(torch.linspace(-1, 2, result.numel()).view_as(result).to(result.dtype))
    return results + tensors + [x.grad for x in tensors if x.grad is not None]


def assert_same_bits(got, wanted):
    def describe(x):
        return x.dtype, x.shape, x.requires_grad, x.detach().flatten().view(torch.uint8).tolist()

    assert [describe(x) for x in got] == [describe(x) for x in wanted]


def test_every_op_has_a_sample():
    names = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("guardbit:")}
    sampled = {f"guardbit::{name.partition('/')[0]}" for name in SAMPLES}
    assert names - sampled == {"guardbit::load_gpt2"}


def test_opcheck(sample):
    op, make, options = sample
    outcomes = torch.library.opcheck(op, make(5), options)
    assert set(outcomes.values()) == {"SUCCESS"}


def test_fakes_hold_with_no_tokens(sample):
    op, make, options = sample
    outcomes = torch.library.opcheck(op, make(0), options, test_utils="test_faketensor")
    assert outcomes == {"test_faketensor": "SUCCESS"}


def test_one_graph_gives_the_eager_bits_for_any_number_of_tokens(sample):
    op, make, options = sample

    def call(*arguments):
        return op(*arguments, **options)

    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(call, backend=backend, fullgraph=True, dynamic=True)
    for tokens in (9, 13):
        arguments = make(tokens)
        assert_same_bits(everything(compiled, arguments), everything(call, arguments))
    assert backend.frame_count == 1


def test_chunk_size_may_be_an_argument_of_a_compiled_function():
    def call(*arguments):
        return ops.lm_head(*arguments[:4], chunk_size=arguments[4])

    compiled = torch.compile(call, backend="aot_eager", fullgraph=True, dynamic=True)
    for chunk_size in (512, 555, "auto"):
        arguments = (*head(9, torch.float32), chunk_size)
        assert_same_bits(everything(compiled, arguments), everything(call, arguments))
    with pytest.raises(ValueError, match="an integer of at least 512, got 100"):
        compiled(*head(9, torch.float32), 100)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no torch.jit.script")
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_torchscript_finds_lm_head():
    def call(hidden, weight, labels, temperature):
        return torch.ops.guardbit.lm_head(hidden, weight, labels, temperature, chunk_size=512)

    arguments = head(5)
    assert_same_bits(everything(torch.jit.script(call), arguments), everything(call, arguments))


def test_a_graph_is_not_reused_for_a_model_of_another_width(gpt2):
    def width(model, tokens):
        values = ops.activations(model, tokens, HOOK)
        return values.new_ones(values.shape).sum(-1)

    compiled = torch.compile(width, backend="aot_eager", fullgraph=True, dynamic=True)
    tokens = torch.randint(11, (2, 5))
    assert [compiled(gpt2(n), tokens)[0, 0].item() for n in (8, 12, 6)] == [8, 12, 6]


def test_an_op_without_gradients_refuses_to_be_compiled_for_training():
    arguments = ffn(5, grad=True)
    compiled = torch.compile(lambda *a: ops.moe_ffn(*a), backend="aot_eager", fullgraph=True)
    with pytest.raises(RuntimeError, match="derivative for guardbit::moe_ffn is not implemented"):
        compiled(*arguments)
    with torch.no_grad():
        assert_same_bits([compiled(*arguments)], [ops.moe_ffn(*arguments)])


def test_inductor_gives_the_eager_bits_through_all_the_ops(gpt2, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    model = gpt2(8)

    def step(tokens, buffer, a, w, gate, up, down, weight, labels, temperature):
        x = ops.activations(model, tokens, HOOK)[0]
        ids, weights = ops.route(x, 2)
        ops.capture_copy(buffer, ops.moe_ffn(x, gate, up, down, ids, weights), x, 1)
        packed, absmax = ops.quantize_4bit(w, 32, "nf4")
        decoded = ops.dequantize_4bit(packed, [8, 64], absmax, 32, "nf4", BF16)
        routed = ops.expert_matmul(x[:, None], gate, ids[:, :1])
        hidden = ops.gemm_4bit(a, packed, [8, 64], absmax, 32, "nf4")
        return *ops.lm_head(hidden, weight, labels, temperature, chunk_size=512), decoded, routed

    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for t in (9, 13):
        arguments = (
            *(torch.randint(11, (1, t)), torch.zeros(20, 16), columns(t, 64, grad=True)),
            *(torch.randn(8, 64), torch.randn(8, 6, 8), torch.randn(8, 6, 8), torch.randn(8, 8, 6)),
            *head(t, torch.float32)[1:],
        )
        assert_same_bits(everything(compiled, arguments), everything(step, arguments))


def test_a_user_hears_a_warning_once_and_each_notice_and_importing_stays_light():
    script = """if True:
        import sys, torch, guardbit
        assert "torch._dynamo" not in sys.modules
        packed, absmax = torch.ops.guardbit.quantize_4bit(torch.ones(4, 40), 32, "nf4")
        for _ in range(3):
            torch.ops.guardbit.gemm_4bit(torch.ones(1, 40), packed, [4, 40], absmax, 32, "nf4")
        torch.ops.load_library(sys.argv[1])
        for _ in range(2):
            torch.ops.planted.notifies(torch.ones(1, 2), torch.ones(1, 2))
    """
    planted = LIBRARIES / "libplanted.so"
    if not planted.exists():
        pytest.skip("a wheel has no planted kernels")
    run = subprocess.run([sys.executable, "-c", script, planted], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stderr.count("K = 40 is not a multiple of blocksize 32") == 1
    assert run.stderr.count("guardbit: converting\n") == 2

"""The verdicts "kernel" and "clean", on stock ops."""

from concurrent.futures import ThreadPoolExecutor

import guardbit
import planting
import pytest
import torch
import torch.nn.functional as F
from planting import aten, planted
from small_models import Cache, assert_all_judged, convnet, decoder, tokens
from torch import nn
from torch.utils.checkpoint import checkpoint


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_sound_model_is_clean_in_both_passes(dtype):
    forward = guardbit.diagnose(decoder(dtype), inputs=(tokens(),))
    both = guardbit.diagnose(decoder(dtype), inputs={"tokens": tokens()}, backward=True)
    assert_all_judged(forward)
    assert_all_judged(both)
    assert both.judged > 2 * forward.judged > 100
    both.raise_if_failed()


def test_autocast_and_inference_mode_hide_no_op():
    with torch.autocast("cpu"):
        assert_all_judged(guardbit.diagnose(decoder(torch.float32), tokens(), backward=True))
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).bfloat16().eval()
    x, padding = torch.randn(2, 40, 64).bfloat16(), torch.arange(40).expand(2, -1) > 30
    with torch.inference_mode():
        assert_all_judged(guardbit.diagnose(layer, {"src": x, "src_key_padding_mask": padding}))
        model = decoder()
        with planted(model, planting.dropped_tail, aten.mm, "layers.0.mlp.down"):
            assert guardbit.diagnose(model, tokens()).culprit.module == "layers.0.mlp.down"


@pytest.mark.parametrize(
    ("fault", "op", "module", "cause"),
    [
        (planting.another_function, aten.gelu, "layers.1.mlp", ""),
        (planting.dropped_tail, aten.mm, "layers.0.mlp.down", "dropped"),
        (planting.narrow_partial_sums, aten.addmm, "layers.1.mlp.up", ""),
        (planting.wrong_stride, aten.mean, "norm", ""),
        (planting.one_element, aten.addmm, "head", ""),
        (planting.one_element, aten.add, "layers.1", ""),
        (planting.one_element, aten.embedding, "embed", ""),
        (
            planting.one_element,
            aten._scaled_dot_product_flash_attention_for_cpu,
            "layers.1.attention",
            "",
        ),
    ],
)
def test_a_wrong_call_is_traced_to_its_op_and_module(fault, op, module, cause, tmp_path):
    model = decoder()
    with planted(model, fault, op, module):
        report = guardbit.diagnose(model, tokens(100), out=tmp_path)
    culprit = report.culprit
    assert report.verdict == "kernel" and not report.passed, report
    assert (culprit.op.partition(".")[0], culprit.module) == (op._qualified_op_name, module)
    assert culprit.file.endswith("small_models.py") and cause in (culprit.cause or "")
    assert culprit.bundle.stat().st_size < 1 << 20
    assert guardbit.repro(culprit.bundle).verdict == "wrong"
    with pytest.raises(guardbit.VerificationError, match=module):
        report.raise_if_failed()


def test_the_output_recovers_when_the_culprit_is_replaced():
    model = decoder()
    sound = guardbit.diagnose(model, tokens()).distance
    with planted(model, planting.wrong_stride, aten.addmm, "layers.0.mlp.up"):
        report = guardbit.diagnose(model, tokens())
    assert report.distance > 10 * sound
    after = str(report).replace("\n", " ").split("reference,")[-1].split("%")[0]
    assert float(after) / 100 == pytest.approx(sound, rel=0.2)


@pytest.mark.parametrize(
    ("op", "module"),
    [
        (aten.gelu_backward, "layers.0.mlp"),
        (aten.mm, "head"),
        (aten._scaled_dot_product_flash_attention_for_cpu_backward, "layers.1.attention"),
    ],
)
def test_a_bad_backward_op_has_the_place_of_its_forward_op(op, module):
    model = decoder()
    with planted(model, planting.bad_backward, op, module, backward=True):
        assert guardbit.diagnose(model, tokens()).passed
        culprit = guardbit.diagnose(model, tokens(), backward=True).culprit
    assert (culprit.op, culprit.module, culprit.backward) == (op.default.name(), module, True)
    assert culprit.file.endswith("small_models.py")


def test_an_op_that_writes_in_place_is_judged_on_what_it_was_given():
    def function(x):
        y = x.clone()
        y.add_(y)[:, 3:9].mul_(x[:, :6])
        return torch.softmax(y.relu_(), -1, out=y)

    model, x = nn.Module(), torch.randn(80, 90).bfloat16()
    assert_all_judged(guardbit.diagnose(function, x))
    with planted(model, planting.another_function, aten.relu_, ""):
        assert guardbit.diagnose(function, x).culprit.op == "aten::relu_"


@pytest.mark.parametrize("samples", [False, True])
def test_a_generate_loop_is_judged_at_each_step(samples):
    def on_cached_keys(op, args, kwargs):
        is_late = args[1].size(2) == 12
        return planting.one_element(op, args, kwargs) if is_late else op(*args, **kwargs)

    model, inputs = decoder(), {"tokens": tokens(9), "samples": samples}
    report = guardbit.diagnose(model.generate, inputs)
    assert report.passed and 0 < report.distance < 0.02
    assert report.unjudged == ({"aten::multinomial": 4} if samples else {})
    attention = aten._scaled_dot_product_flash_attention_for_cpu
    with planted(model, on_cached_keys, attention, "layers.1.attention"):
        culprit = guardbit.diagnose(lambda: model.generate(**inputs)).culprit
    assert culprit.module == "layers.1.attention"


def test_looking_changes_neither_results_nor_state():
    model, x = convnet()
    model[0].weight.grad = torch.ones_like(model[0].weight)
    state = {name: value.clone() for name, value in model.state_dict().items()}
    seen, given, random = [], x.clone(), torch.get_rng_state()
    hook = model.register_forward_hook(lambda _, args, out: seen.append(out))
    report = guardbit.diagnose(lambda x: model(x.mul_(2)), given, backward=True)
    hook.remove()
    assert report.passed and report.unjudged == {"aten::bernoulli_.float": 1}, report
    assert "it draws random numbers" in str(report) and "% of the calls" in str(report)
    assert torch.equal(given, x) and torch.equal(torch.get_rng_state(), random)
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert (model[0].weight.grad == 1).all() and model[0].bias.grad is None
    assert torch.equal(seen[0], model(x * 2))

    cache = Cache()
    assert guardbit.diagnose(decoder(), (tokens(), cache)).passed and cache.held == {}


def test_a_stock_op_that_rounds_an_intermediate_is_a_note_unless_it_does_harm():
    x = torch.randn(64, 64).bfloat16()
    report = guardbit.diagnose(lambda x: x**3, x)
    assert report.passed and "round an intermediate to their dtype: aten::pow" in str(report)

    def adds_up(ones):
        return ones.new_zeros(1, 32).index_put_([torch.zeros(len(ones)).long()], ones, True)

    report = guardbit.diagnose(adds_up, torch.rand(2000, 32).bfloat16())
    assert report.verdict == "kernel" and report.culprit.op.startswith("aten::index_put"), report


def test_what_no_dispatch_mode_sees_is_listed():
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            out = torch.empty_like(x)
            out.detach().numpy()[:] = 2 * x.detach().numpy()
            return out

        @staticmethod
        def backward(context, gradient):
            return gradient * 2

    compiled = torch.compile(lambda x: x.sin() + 1, backend="eager")
    report = guardbit.diagnose(
        lambda x: compiled(Doubled.apply(x)), torch.randn(8, 8), backward=True
    )
    assert report.unjudged == {
        "unknown kernel": 1,
        "DoubledBackward": 1,
        "torch.compile(<lambda>)": 1,
    }


def test_the_models_own_exception_is_passed_on_and_nothing_stays_patched():
    call = nn.Module.__call__
    with pytest.raises(RuntimeError, match="shapes"):
        guardbit.diagnose(lambda x: F.linear(x.exp(), x.T), torch.ones(3, 4))
    assert nn.Module.__call__ is call and torch._C._len_torch_dispatch_stack() == 0


def test_a_cast_to_integers_may_give_anything_for_an_infinity():
    assert guardbit.diagnose(lambda x: x.log().long().clamp(0).float(), torch.arange(99.0)).passed


class Checkpointed(nn.Linear):
    def forward(self, x):
        return checkpoint(super().forward, x.requires_grad_(), use_reentrant=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(32, 32),
        lambda: nn.ConvTranspose1d(6, 8, 4, 2),
        lambda: nn.LayerNorm(32, elementwise_affine=False),
        lambda: Checkpointed(32, 32),
    ],
)
def test_stock_layers_are_clean_in_both_passes(make):
    torch.manual_seed(0)
    x = torch.randn(3, 6, 32).bfloat16()
    report = guardbit.diagnose(make().bfloat16(), x, backward=True)
    assert report.passed and report.distance < 0.02, report


def test_lists_rebound_buffers_and_caches_with_graphs_are_put_back():
    class Remembering(nn.BatchNorm1d):
        def forward(self, x):
            self.seen.append(x)
            self.running_var.data = self.running_var * 2
            return super().forward(x)

    layer = Remembering(8).bfloat16()
    layer.seen = []
    assert guardbit.diagnose(layer, torch.randn(9, 8).bfloat16()).passed
    assert layer.seen == [] and (layer.running_var == 1).all()

    model, cache = decoder(), Cache()
    model(tokens(5), cache)
    assert guardbit.diagnose(model, (tokens(1), cache)).passed
    assert [key.size(2) for key, _ in cache.held.values()] == [5, 5]


def test_another_thread_and_a_lazy_module_are_not_passed_over():
    layer = nn.Linear(4, 4)
    with ThreadPoolExecutor(1) as pool:
        report = guardbit.diagnose(lambda x: pool.submit(layer, x).result() + 1, torch.ones(4))
    assert report.unjudged == {"Linear": 1}
    with pytest.raises(guardbit.UsageError, match="call it once"):
        guardbit.diagnose(nn.LazyLinear(3), torch.ones(4))


def test_an_error_that_no_rounding_explains_does_not_pass():
    def unseen(x):
        out = torch.empty(x.shape)
        out.numpy()[:] = x.float().numpy() * x.itemsize
        return out.to(x.dtype) + x

    report = guardbit.diagnose(lambda x: unseen(x + 1), torch.randn(64).bfloat16())
    assert not report.passed and "further off than the judged calls explain" in str(report)


def test_a_model_on_an_accelerator():
    guardbit.verify(torch.mm, reference=torch.mm, inputs=[torch.ones(2, 2)] * 2, device="sim")
    model, inputs = decoder().to("sim"), tokens(100).to("sim")
    with torch.no_grad():
        assert_all_judged(guardbit.diagnose(model, inputs))
        with planted(model, planting.dropped_tail, aten.mm, "layers.0.mlp.down"):
            assert guardbit.diagnose(model, inputs).culprit.module == "layers.0.mlp.down"

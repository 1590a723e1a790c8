"""The verdict "precision", and its remedy."""

import guardbit
import pytest
import torch
from small_models import overflowing, tokens
from torch import nn


def relative_error(got, right):
    return ((got.float() - right).norm() / right.norm()).item()


def test_an_overflow_is_named_and_the_printed_remedy_works():
    model = overflowing()
    assert model(tokens()).isnan().any()
    report = guardbit.diagnose(model, tokens())
    culprit = report.culprit
    assert (report.verdict, culprit.op, culprit.module) == (
        "precision",
        "aten::mm",
        "layers.1.mlp.down",
    )
    assert "overflows float16" in culprit.cause and report.remedy in str(report)
    assert "is inf where the reference is" in " ".join(str(guardbit.repro(culprit.bundle)).split())
    assert model(tokens()).isnan().any()

    assert (
        report.remedy == "guardbit.keep_in_float32(model, ['layers.1.mlp.down'], cast_back=False)"
    )
    exec(report.remedy)
    assert relative_error(model(tokens()), overflowing(torch.float32)(tokens())) < 0.01
    assert guardbit.diagnose(model, tokens()).passed
    assert guardbit.diagnose(overflowing(torch.bfloat16), tokens()).passed


def test_an_overflow_that_ends_in_an_exception_is_named_too():
    report = guardbit.diagnose(overflowing().generate, {"tokens": tokens(), "samples": True})
    assert report.culprit.module == "layers.1.mlp.down" and report.remedy
    assert "The model raised RuntimeError" in str(report)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def chain(*functions, dtype=torch.float16):
    torch.manual_seed(0)
    layers = [nn.Linear(64, 64), *map(Function, functions), nn.Linear(64, 64)]
    return nn.Sequential(*layers).to(dtype), torch.randn(32, 64).to(dtype)


def harmless(x):
    return x * (x * 400).square().tanh()


def masked(x):
    mask = torch.full_like(x, torch.finfo(x.dtype).min).triu(1)
    return (x * 40 + mask).softmax(-1)


def squares_in_its_dtype(x):
    x = x * 400
    return x * x.square().mean(-1, keepdim=True).rsqrt()


def clamped(x):
    limit = torch.finfo(x.dtype).max
    return (x * 300 * 130).clamp(-limit, limit) / 300


def test_an_overflow_that_does_no_harm_is_not_blamed():
    report = guardbit.diagnose(*chain(harmless, masked))
    assert report.passed and "that does no harm" in str(report)
    report = guardbit.diagnose(
        *chain(harmless, squares_in_its_dtype, harmless, squares_in_its_dtype)
    )
    assert (report.verdict, report.culprit.module) == ("precision", "2")
    assert report.remedy == "guardbit.keep_in_float32(model, ['2', '4'])"


def test_an_overflow_that_the_model_clamps_is_still_blamed():
    model, x = chain(clamped)
    assert model(x).isfinite().all()
    assert guardbit.diagnose(model, x).culprit.module == "1"


@pytest.mark.parametrize(
    ("function", "dtype", "op", "cause"),
    [
        (lambda x: x * 1e-4 * 1e-4 * 1e4 * 1e4, torch.float16, "aten::mul.Tensor", "underflows"),
        (lambda x: (x + 300) - 300, torch.bfloat16, "aten::add.Tensor", "too few bits"),
    ],
)
def test_the_rounding_that_costs_most_is_blamed(function, dtype, op, cause):
    model, x = chain(torch.tanh, function, torch.tanh, dtype=dtype)
    report = guardbit.diagnose(model, x)
    assert (report.verdict, report.culprit.op, report.culprit.module) == ("precision", op, "2"), (
        report
    )
    assert cause in report.culprit.cause and report.culprit.bundle
    exec(report.remedy)
    assert "['2']" in report.remedy and guardbit.diagnose(model, x).passed


def test_an_overflow_under_autocast_and_one_of_gradients():
    model = overflowing(torch.float32)
    with torch.autocast("cpu", torch.float16):
        report = guardbit.diagnose(model, tokens())
        assert report.culprit.module == "layers.1.mlp.down"
        exec(report.remedy)
        assert model(tokens()).isfinite().all()

    model, x = chain(torch.tanh)
    report = guardbit.diagnose(lambda x: model(x).float().sum() * 2**14, x, backward=True)
    assert report.verdict == "precision" and report.culprit.backward, report


def test_an_overflow_of_float32_is_blamed_with_no_remedy():
    report = guardbit.diagnose(*chain(lambda x: (x * 200).exp(), dtype=torch.float32))
    assert (report.verdict, report.culprit.op, report.remedy) == ("precision", "aten::exp", None)


def test_a_model_that_does_not_repeat_itself_is_not_blamed_for_that():
    calls = iter(range(1, 100))
    report = guardbit.diagnose(*chain(lambda x: x * next(calls)))
    assert report.passed and "gives another output" in str(report)


def test_choices_that_rounding_turns_are_no_drift():
    table = torch.randn(64, 64).bfloat16()
    report = guardbit.diagnose(*chain(lambda x: table[(x + 8).argmax(-1)], dtype=torch.bfloat16))
    assert report.passed and report.distance < 0.01


def test_a_model_of_stock_modules_has_the_same_sites_in_each_run():
    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh()).half()
    nn.init.constant_(model[0].weight, 2000)
    assert "that does no harm" in str(guardbit.diagnose(model, torch.ones(4, 64).half()))


def test_a_result_of_a_few_numbers_is_compared_too():
    model, x = chain(torch.tanh)
    report = guardbit.diagnose(lambda x: (model(x) * 1e-4).square().sum(), x)
    assert report.verdict == "precision" and "underflows" in report.culprit.cause

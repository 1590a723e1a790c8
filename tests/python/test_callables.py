"""Kernels that PyTorch has wrapped keep their own names and options."""

import guardbit
import pytest
import torch


@torch.library.custom_op("callables::tiled", mutates_args=())
def tiled(x: torch.Tensor, *, tile: int = 4) -> torch.Tensor:
    return torch.cat([rows.softmax(-1) for rows in x.split(tile)])


@pytest.mark.parametrize(
    ("kernel", "options", "name", "recorded"),
    [
        (tiled, {}, "test_callables.tiled", {"tile": 4}),
        (torch.Tensor.softmax, {"dim": -1}, "torch._C.softmax", {"dim": -1}),
        (
            torch.compile(torch.nn.Softmax(-1), backend="eager"),
            {},
            "torch.nn.modules.activation.Softmax",
            {},
        ),
    ],
)
def test_name_and_options(kernel, options, name, recorded):
    x = torch.randn(9, 33, generator=torch.Generator().manual_seed(0))
    report = guardbit.verify(kernel, op="softmax", inputs=x, options=options)
    report.raise_if_failed()
    (result,) = report.results
    assert (result["kernel"], result["behaviour"]["options"]) == (name, recorded)

"""The way in to a diagnosis."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from guardbit._api import output_folder

if TYPE_CHECKING:
    from guardbit._diagnosis.report import Diagnosis


def diagnose(
    model: Callable[..., Any],
    inputs: Any = (),
    *,
    reference: Callable[..., Any] | None = None,
    references: Mapping[Any, Callable[..., Any] | str] | None = None,
    backward: bool = False,
    out: str | os.PathLike[str] | None = None,
) -> "Diagnosis":
    """Runs a model, judges each op on the inputs that it got, and says what spoils the output.

    The model may be run many times. Its weights, buffers, gradients and inputs are put back after
    each.

    Args:
        model: Any callable, such as a module or its `generate`.
        inputs: A tensor, a tuple of arguments, or a dict of keyword arguments.
        reference: A plain version of the model. Modules that differ from their namesakes in it are
            judged against those.
        references: For each custom op, a PyTorch function or the name of one of guardbit's ops.
        backward: Also runs and judges the backward pass.
        out: Where the page and the bundle go. By default they go to a new temporary folder, and
            only if it did not pass.

    Raises:
        UsageError: It cannot be done as asked, which says nothing about the model.
    """
    # Tracing takes a second or two to import.
    from guardbit._diagnosis import running

    folder = output_folder(out)
    return running.diagnose(
        model, inputs, reference, references or {}, backward, folder, wants_page=out is not None
    )

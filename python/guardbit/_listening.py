"""Passes the engine what a kernel does through Python: warnings, logging, printing and exiting."""

import contextlib
import logging
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn, TextIO
from unittest import mock

import torch

from guardbit import _native


def _is_from_an_emulator(category: type[Warning]) -> bool:
    """Triton's interpreter computes in NumPy, which warns of infinities, as a GPU does not."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    is_numpys = issubclass(category, RuntimeWarning | DeprecationWarning)
    return is_numpys and "triton.runtime.interpreter" in modules


@contextlib.contextmanager
def _counting_warnings() -> Iterator[None]:
    """Every warning counts, also the repeats that Python would hide."""
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)  # Of any object, whenever it is collected.
        show = warnings.showwarning

        def count(
            message: Warning | str, category: type[Warning], *rest: Any, **named: Any
        ) -> None:
            text = str(message).encode(errors="replace")
            if not _is_from_an_emulator(category) and not _native.record_warning(text):
                show(message, category, *rest, **named)

        warnings.showwarning = count
        yield


def _counting_log_records(
    bystanders: set[threading.Thread],
) -> contextlib.AbstractContextManager[object]:
    """A record counts by its level, wherever its handlers would have sent it."""
    usual = logging.Logger.callHandlers

    def count(logger: logging.Logger, record: logging.LogRecord) -> None:
        is_kernels = threading.current_thread() not in bystanders
        is_warning = record.levelno >= logging.WARNING
        line = " ".join(record.getMessage().split()) + "\n" if is_warning else ""
        if not is_kernels or not _native.record_printed(line.encode(errors="replace")):
            usual(logger, record)

    return mock.patch.object(logging.Logger, "callHandlers", count)


class _StandardError:
    """Under pytest or in a notebook, `sys.stderr` does not lead to the watched descriptor."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        try:
            _native.watch_descriptor(stream.fileno())
        except (AttributeError, OSError, ValueError):  # It leads to no file at all.
            _native.watch_descriptor(2)

    def write(self, text: str) -> int:
        is_taken = _native.record_printed(text.encode(errors="replace"))
        return len(text) if is_taken else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _guarding_exit() -> contextlib.AbstractContextManager[object]:
    """`os._exit` runs none of the handlers that the engine has for C's `exit`."""
    # pytest hides standard error, and keeps a copy of the real one for this.
    _native.report_exit_to(getattr(sys.modules.get("pytest_guardbit"), "terminal", None) or 2)
    usual = os._exit

    def guarded(status: int) -> NoReturn:
        _native.fail_if_guarded()
        usual(status)

    return mock.patch.object(os, "_exit", guarded)


def _counting_syncs() -> contextlib.AbstractContextManager[object]:
    """PyTorch's sync debug mode does not see `torch.cuda.synchronize`."""
    usual = torch._C.__dict__.get("_cuda_synchronize")
    if usual is None:
        return contextlib.nullcontext()

    def counted() -> None:
        _native.record_sync()
        usual()

    return mock.patch.object(torch._C, "_cuda_synchronize", counted)


@contextlib.contextmanager
def listening() -> Iterator[None]:
    """For as long as the engine may call a kernel."""
    with (
        _counting_warnings(),
        _counting_log_records(set(threading.enumerate()) - {threading.current_thread()}),
        mock.patch.object(sys, "stderr", _StandardError(sys.stderr)),
        _guarding_exit(),
        _counting_syncs(),
    ):
        yield

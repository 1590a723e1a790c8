"""Puts a thread into PyTorch's default state, where the LibTorch part is not there to do it."""

import concurrent.futures
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import _disable_current_modes

T = TypeVar("T")


@functools.cache
def _keys_of_a_new_thread() -> tuple[Any, Any]:
    """They say whether autocast and autograd are on."""
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        keys = torch._C._dispatch_tls_local_include_set, torch._C._dispatch_tls_local_exclude_set
        return thread.submit(keys[0]).result(), thread.submit(keys[1]).result()


@contextlib.contextmanager
def _without_function_modes() -> Iterator[None]:
    """A default device is one."""
    count = torch._C._len_torch_function_stack()
    modes = [torch._C._pop_torch_function_stack() for _ in range(count)]
    try:
        yield
    finally:
        for mode in reversed(modes):
            torch._C._push_on_torch_function_stack(mode)


def call(function: Callable[[], T]) -> T:
    """The caller's state is back afterwards."""
    with (
        _without_function_modes(),
        torch._C._EnableTorchFunction(),
        _disable_current_modes(),
        torch.inference_mode(False),
        torch._C._ForceDispatchKeyGuard(*_keys_of_a_new_thread()),
    ):
        return function()

"""Shows the ops and modules of a running model to a subclass, each with its place in the model."""

import collections
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple, TypeVar
from unittest import mock

import torch
from torch import Tensor, nn
from torch._ops import OpOverload, OpOverloadPacket
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from guardbit import _native
from guardbit._diagnosis import ops
from guardbit._diagnosis.calls import tensors_in
from guardbit._diagnosis.ops import Invocation, References
from guardbit._diagnosis.state import Undo

T = TypeVar("T")
Args = Sequence[Any]
Kwargs = Mapping[str, Any]
Line = tuple[str, int]

_LIBRARIES = tuple(
    os.path.join(os.path.dirname(file), "") for file in (torch.__file__, os.path.dirname(__file__))
)
_CALL_MODULE = nn.Module.__call__
_CALL_OVERLOAD = OpOverload.__call__
_CALL_PACKET = OpOverloadPacket.__call__


class Site(NamedTuple):
    """Where calls are made. It is the same in each run, even if they differ in their casts."""

    op: str
    module: nn.Module | None
    file: str
    line: int
    turn: int = 0
    """How often that line has called the op before, in this call of the module."""
    is_backward: bool = False


class _Current(threading.local):
    run: "Run | None" = None


_current = _Current()
_started: list["Run"] = []


def _call_module(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling():
        return _CALL_MODULE(module, *args, **kwargs)
    if _current.run is None:
        if _started and threading.get_ident() != _started[-1].thread and not module._modules:
            _started[-1].in_other_thread(module)
        return _CALL_MODULE(module, *args, **kwargs)
    return _current.run.enter_module(module, args, kwargs)


# A dispatch mode sees only the parts of an op that is registered for no device in particular, and
# never sees which ops make up a custom backward pass.
def _call_overload(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    if _current.run is None or ops.is_stock(op):
        return _CALL_OVERLOAD(op, *args, **kwargs)
    return _current.run.enter_custom_op(Invocation(op, args, kwargs))


def _call_packet(packet: OpOverloadPacket, /, *args: Any, **kwargs: Any) -> Any:
    name = packet._qualified_op_name
    if _current.run is None or name.startswith(("aten::", "profiler::", "prim")):
        return _CALL_PACKET(packet, *args, **kwargs)
    return getattr(packet, torch._C._jit_resolve_packet(name, *args, **kwargs))(*args, **kwargs)


@contextlib.contextmanager
def _calls_going_to(module: Any, overload: Any, packet: Any) -> Iterator[None]:
    """Hooks would not do: they turn off PyTorch's fused layers, and torch.compile traces them."""
    with (
        mock.patch.object(nn.Module, "__call__", module),
        mock.patch.object(OpOverload, "__call__", overload),
        mock.patch.object(OpOverloadPacket, "__call__", packet),
    ):
        yield


@contextlib.contextmanager
def showing_calls_to(run: "Run | None") -> Iterator[None]:
    """Those of modules and custom ops that this thread makes."""
    outer, _current.run = _current.run, run
    try:
        yield
    finally:
        _current.run = outer


def aside(function: Callable[[], T]) -> T:
    """Does guardbit's own work, which no run, mode or autocast sees."""
    with showing_calls_to(None):
        return _native.in_default_state(function)


def is_compiled(function: object) -> bool:
    """By torch.compile, or by a module's own `compile`."""
    if isinstance(function, nn.Module):
        return "_orig_mod" in function._modules or function._compiled_call_impl is not None
    return hasattr(function, "_torchdynamo_orig_callable")


def call_model(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """The search for the user's line ends at this frame, since each run has other callers."""
    return function(*args, **kwargs)


def users_line(default: Line = ("", 0)) -> Line:
    """The innermost one that is neither PyTorch's nor guardbit's."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not call_model.__code__:
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return default


def is_plain(tensor: Tensor) -> bool:
    """Whether it is dense and has values."""
    return tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_nested)


class Run(TorchDispatchMode):  # type: ignore[misc]
    """By itself it changes nothing. A subclass overrides `op` and `module`."""

    runs_compiled_code = True

    def __init__(self, references: References) -> None:
        super().__init__()
        self.references = references
        self.thread = threading.get_ident()
        self.caller = users_line()
        """For calls that no line within the model makes."""
        self.namesakes: Mapping[nn.Module | None, nn.Module] = {}
        """The modules whose sites those of another model are to have."""
        self.undo: Undo | None = Undo()
        self.modules: list[nn.Module] = []
        """Those that are running, outermost first."""
        self.calls_at: collections.Counter[Site] = collections.Counter()
        self.custom_op: str | None = None
        """The one that is running, if it was taken apart."""
        self._is_inside_call = False
        self._turns: list[collections.Counter[object]] = [collections.Counter()]
        self._made_at: dict[int, Site] = {}

    def op(self, invocation: Invocation, site: Site, run: Callable[[Invocation], Any]) -> Any:
        """Gives the result of an op that computes or moves elements, which `run` computes."""
        return run(invocation)

    def module(self, module: nn.Module, args: Args, kwargs: Kwargs, site: Site) -> Any:
        """Gives the result of a module."""
        with self.as_when_alone(module):
            return _CALL_MODULE(module, *args, **kwargs)

    def uncompiled(self, module: nn.Module, args: Args, kwargs: Kwargs) -> Any:
        """Calls the module that is running once more, op by op."""
        return _CALL_MODULE(module, *args, **kwargs)

    def passed_over(self, invocation: Invocation, site: Site) -> None:
        """Hears of an op on sparse or nested tensors."""

    def in_other_thread(self, module: nn.Module) -> None:
        """Hears of a module whose ops it cannot see."""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """While the model runs."""
        with (
            self.undo.afterwards() if self.undo else contextlib.nullcontext(),
            # Under a mode, torch.compile would give up on a function for good.
            torch.compiler.set_stance("force_eager"),
            torch.autograd.set_multithreading_enabled(False),
            _calls_going_to(_call_module, _call_overload, _call_packet),
            showing_calls_to(self),
            self,
        ):
            _started.append(self)
            try:
                yield
            finally:
                _started.remove(self)

    @contextlib.contextmanager
    def as_when_alone(self, function: object) -> Iterator[None]:
        """If it is compiled, lets its compiled code run."""
        if not (self.runs_compiled_code and is_compiled(function)):
            yield
            return
        with (
            _disable_current_modes(),
            # Older versions of torch.compile ask this, and not whether a mode is on.
            mock.patch("torch.utils._python_dispatch._is_in_non_infra_torch_dispatch_mode", False),
            _calls_going_to(_CALL_MODULE, _CALL_OVERLOAD, _CALL_PACKET),
            showing_calls_to(None),
            torch.compiler.set_stance("default"),
        ):
            yield

    def site(self, op: str) -> Site:
        """Of a call that is being made. A backward op has the place of its forward op."""
        node = torch._C._current_autograd_node()
        if node is not None and not self.modules and node._sequence_nr() in self._made_at:
            return self._made_at[node._sequence_nr()]._replace(op=op, is_backward=True)
        module = self.modules[-1] if self.modules else None
        line = users_line(self.caller)
        turn = self._turns[-1][op, line]
        site = Site(op, self.namesakes.get(module, module), *line, turn, node is not None)
        self._turns[-1][op, line] += not self._is_inside_call
        self._made_at.setdefault(torch.autograd._get_sequence_nr() - 1, site)
        return site

    def enter_module(self, module: nn.Module, args: Args, kwargs: Kwargs) -> Any:
        """Python calls a module."""
        if self.undo:
            self.undo.before_call(module)
            for buffer in module.buffers() if is_compiled(module) and module.training else ():
                self.undo.before_write(buffer)
        if self._is_inside_call:
            return _CALL_MODULE(module, *args, **kwargs)
        name = type(getattr(module, "_orig_mod", module)).__name__
        site = Site(name, module, *users_line(self.caller))
        self.modules.append(module)
        self._turns.append(collections.Counter())
        try:
            return self.module(module, args, kwargs, site)
        finally:
            self.modules.pop()
            self._turns.pop()

    def enter_custom_op(self, invocation: Invocation) -> Any:
        """Python calls an op that is not PyTorch's."""

        def run(given: Invocation) -> Any:
            return _CALL_OVERLOAD(given.op, *given.args, **given.kwargs)

        op = invocation.op
        # Autocast may yet cast the arguments.
        is_early = torch._C._is_any_autocast_enabled() and not ops.is_composite(op)
        if self._is_inside_call or is_early or not self.references.of(op):
            with mock.patch.object(self, "custom_op", self.custom_op or op.name()):
                return run(invocation)
        return self._show(invocation, self.site(op.name()), run)

    def _show(self, invocation: Invocation, site: Site, run: Callable[[Invocation], Any]) -> Any:
        self.calls_at[site] += 1
        self._is_inside_call = True
        try:
            return self.op(invocation, site, run)
        finally:
            self._is_inside_call = False

    def __torch_dispatch__(
        self, op: OpOverload, types: Sequence[Any], args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        if any(kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented  # A subclass turns the call into ops on plain tensors.
        invocation = Invocation(op, args, kwargs or {})
        # Under inference_mode, nothing has taken these apart yet.
        if ops.is_composite(op) and not self.references.of(op):
            with self:
                key = torch._C.DispatchKey.CompositeImplicitAutograd
                return op._op_dk(key, *args, **invocation.kwargs)
        if ops.is_judged_by_parts(op):
            return self._by_parts(invocation)
        with showing_calls_to(None):
            return invocation.run() if ops.only_views(op) else self._dispatch(invocation)

    def _by_parts(self, invocation: Invocation) -> Any:
        device = tensors_in(invocation.args)[0].device.type
        keys = torch._C.DispatchKeySet(
            torch._C._parse_dispatch_key(torch._C._dispatch_key_for_device(device))
        )
        with self, mock.patch.object(self, "custom_op", invocation.op.name()):
            return invocation.op.redispatch(keys, *invocation.args, **invocation.kwargs)

    def _dispatch(self, invocation: Invocation) -> Any:
        site = self.site(invocation.op.name())
        if not all(map(is_plain, tensors_in([invocation.args, invocation.kwargs]))):
            self.passed_over(invocation, site)
            return invocation.run()
        written = invocation.written
        if self.undo:
            for tensor in written:
                self.undo.before_write(tensor)
            if generator := invocation.kwargs.get("generator"):
                self.undo.before_draw(generator)
        if self._is_inside_call:
            result = invocation.run()
        else:
            result = self._show(invocation, site, Invocation.run)
        if self.undo and not written:
            self.undo.made(filter(is_plain, tensors_in(result)))
        return result

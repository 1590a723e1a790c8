"""What a dispatcher op's schema says, and which reference each op has."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from guardbit import _native
from guardbit._diagnosis import attention, fused
from guardbit._diagnosis.calls import (
    AnyCall,
    Call,
    CatalogueCall,
    Tensors,
    cloned,
    copied,
    is_floating,
    put_tensors,
    take_tensors,
    tensors_in,
)
from guardbit._diagnosis.state import memory_of
from guardbit._tracing.writes import has_same_bits

aten = torch.ops.aten
Op: TypeAlias = torch._ops.OpOverload
Reference = Callable[..., Any] | str
_ADDS_INTO_RESULT = re.compile(r"backward|scatter|index_(add|put)|embedding_bag|col2im")
_BATCH_NORMS = (aten.native_batch_norm, aten.cudnn_batch_norm, aten.miopen_batch_norm)
_WITH_KEPT_SUMS = {
    "guardbit::_lm_head_with_sums": "lm_head",
    "guardbit::_lm_head_backward_from_sums": "lm_head_backward",
}


@dataclass(frozen=True)
class Invocation:
    """An op and its arguments."""

    op: Op
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    @functools.cached_property
    def named(self) -> dict[str, Any]:
        """The arguments that were given."""
        names = (argument.name for argument in self.op._schema.arguments)
        return dict(zip(names, self.args, strict=False)) | dict(self.kwargs)

    @functools.cached_property
    def written_names(self) -> list[str]:
        """The arguments that it writes."""
        # Batch norm's schema does not say so.
        if self.op.overloadpacket in _BATCH_NORMS and self.named["training"]:
            return ["running_mean", "running_var"]
        arguments = self.op._schema.arguments if self.op._schema.is_mutable else ()
        return [each.name for each in arguments if each.is_write and each.name in self.named]

    @property
    def written(self) -> list[Tensor]:
        """The tensors among those."""
        return tensors_in([self.named[name] for name in self.written_names])

    @property
    def is_random(self) -> bool:
        """Attention draws random numbers only for dropout."""
        if attention.is_attention(self.op):
            return bool(self.named.get("dropout_p"))
        return torch.Tag.nondeterministic_seeded in self.op.tags

    def run(self) -> Any:
        """Calls it."""
        return self.op(*self.args, **self.kwargs)

    def with_arguments(self, named: Mapping[str, Any]) -> "Invocation":
        """With these in the place of its own."""
        values = list(named.items())
        count = len(self.args)
        return Invocation(self.op, [value for _, value in values[:count]], dict(values[count:]))

    def preserved(self) -> "Invocation":
        """With copies of the arguments that it is about to write, and of their other views."""
        if not (memories := {*map(memory_of, self.written)}):
            return self

        def kept(x: Tensor) -> Tensor:
            return x.detach().clone() if memory_of(x) in memories else x

        return self.with_arguments(pytree.tree_map_only(Tensor, kept, self.named))

    def copied(self) -> "Invocation":
        """With copies of all its tensors."""
        return self.with_arguments(copied(self.named))

    def changed_since(self, before: "Invocation") -> list[str]:
        """The arguments that it wrote, though its schema does not say so."""
        declared = {*map(memory_of, self.written)}
        return [
            name
            for name, value in self.named.items()
            for x, old in zip(tensors_in(value), tensors_in(before.named[name]), strict=True)
            if memory_of(x) not in declared and not has_same_bits(x.detach(), old.detach())
        ]

    def outputs(self, result: object) -> list[Tensor]:
        """What is judged once it has given this result: that, and what it wrote."""
        returned = tensors_in(result)
        if self.op.overloadpacket in _BATCH_NORMS:  # Devices differ in the statistics they save.
            returned = returned[:1]
        written = (x for x in self.written if all(x is not each for each in returned))
        return [x for x in (*returned, *written) if x.numel() > 0]


def is_stock(op: Op) -> bool:
    """Whether it is one of PyTorch's own."""
    return bool(op.namespace == "aten")


def only_views(op: Op) -> bool:
    """Whether it neither computes nor moves an element."""
    unmarked = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)
    return op.is_view or torch.Tag.inplace_view in op.tags or op.overloadpacket in unmarked


def only_allocates(op: Op) -> bool:
    """Whether it is `empty` or one of its kind."""
    return is_stock(op) and "empty" in op.name()


@functools.cache
def is_composite(op: Op) -> bool:
    """Whether the dispatcher takes it apart into other ops, on every device."""
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    backends = ("CPU", "CUDA", "MPS", "CompositeExplicitAutograd")
    is_known = torch._C._dispatch_has_kernel(op.name())
    return is_known and has("CompositeImplicitAutograd") and not any(map(has, backends))


def _form(op: Op) -> object:
    schema = op._schema
    arguments = [(each.name, str(each.type)) for each in schema.arguments]
    return arguments, [str(each.type) for each in schema.returns]


@functools.cache
def catalogue_op_like(op: Op) -> str | None:
    """An op that takes the very arguments of one of guardbit's kernels is held to its reference."""
    kernels = {name: getattr(torch.ops.guardbit, name, None) for name in _native.op_names()}
    alike = (
        name for name, kernel in kernels.items() if kernel and _form(kernel.default) == _form(op)
    )
    return None if is_stock(op) else next(alike, None)


def without_kept_sums(call: Invocation, outputs: list[Tensor]) -> tuple[Invocation, list[Tensor]]:
    """Autograd's two ops for lm_head also pass on some sums. Their results are the public ops'."""
    public = _WITH_KEPT_SUMS.get(call.op.name())
    if public is None:
        return call, outputs
    op = getattr(torch.ops.guardbit, public).default
    count = sum(not each.kwarg_only for each in op._schema.arguments)
    return Invocation(op, call.args[:count], call.kwargs), outputs[:2]


def is_judged_by_parts(op: Op) -> bool:
    """Whether it is a whole layer or model, which calls other ops."""
    if op.overloadpacket in (
        aten._transformer_encoder_layer_fwd,
        aten._native_multi_head_attention,
    ):
        return True
    takes_object = isinstance(op, torch._ops.TorchBindOpOverload)
    return takes_object and catalogue_op_like(op) is not None


class References:
    """The user's, and guardbit's own."""

    def __init__(self, given: Mapping[Any, Reference]) -> None:
        self._given: dict[str, Reference] = {}
        for op, reference in given.items():
            if isinstance(reference, str):
                if reference.lower() not in _native.op_names():
                    raise _native.UsageError(
                        f"references: {reference!r} is none of {', '.join(_native.op_names())}"
                    )
                reference = reference.lower()
            elif not callable(reference):
                raise _native.UsageError(f"references: that of {op} is no function")
            self._given |= dict.fromkeys((each.name() for each in _overloads(op)), reference)

    def is_given(self, op: Op) -> bool:
        """Whether the user gave one for it."""
        return op.name() in self._given

    def of(self, op: Op) -> Reference | None:
        """None for a stock op, which is its own, and for one that has none."""
        if is_judged_by_parts(op):
            return None
        return self._given.get(op.name()) or catalogue_op_like(op)


def _overloads(op: Any) -> list[Op]:
    if isinstance(op, str):
        try:
            names = op.removeprefix("torch.ops.").replace("::", ".").split(".")
            op = functools.reduce(getattr, names, torch.ops)
        except AttributeError:
            raise _native.UsageError(f"references: there is no op {op}") from None
    op = getattr(op, "_opoverload", op)  # What torch.library.custom_op made.
    if isinstance(op, torch._ops.OpOverloadPacket):
        return [getattr(op, name) for name in op.overloads()]
    if not isinstance(op, torch._ops.OpOverload):
        raise _native.UsageError(
            f"references: {op!r} is no dispatcher op; to judge a module or a plain function, "
            "pass a second model as `reference`"
        )
    return [op]


def call_of(before: Invocation, outputs: Sequence[Tensor], reference: Reference | None) -> AnyCall:
    """`before` has the arguments as they went in."""
    op = before.op
    if isinstance(reference, str):
        given = [(a, before.named.get(a.name, a.default_value)) for a in op._schema.arguments]
        arguments = [value for each, value in given if not each.kwarg_only]
        options = {each.name: value for each, value in given if each.kwarg_only}
        plain = [str(each) if isinstance(each, torch.dtype) else each for each in arguments]
        return CatalogueCall(op.name(), reference, plain, options, outputs)
    if reference is None and attention.is_attention(op):
        return attention.call_of(op.name(), before.named, outputs)

    tensors: dict[str, Tensor] = {}
    template = {name: take_tensors(name, value, tensors) for name, value in before.named.items()}
    blank = before.with_arguments(template)
    compute = reference or fused.REFERENCES.get(op.overloadpacket, op)
    count, written = len(outputs), before.written_names

    def function(given: Tensors) -> list[Tensor]:
        named = put_tensors(template, given)
        again = blank.with_arguments(named | {name: cloned(named[name]) for name in written})
        return again.outputs(compute(*again.args, **again.kwargs))[:count]

    key = (op, reference, repr(template))
    adds = bool(_ADDS_INTO_RESULT.search(op.name()) or before.named.get("transposed"))
    call = Call(op.name(), function, tensors, outputs, key, is_stock=reference is None)
    call = replace(call, adds_into_result=adds)
    source = {aten._to_copy: "self", aten.copy_: "src"}.get(op.overloadpacket, "")
    return _where_defined(call, source) if source in tensors else call


def _where_defined(cast: Call, name: str) -> Call:
    """A cast to integers may give anything for a number that they cannot hold."""
    source, out = cast.tensors[name], cast.outputs[0]
    if not is_floating(source) or is_floating(out) or out.is_complex() or out.dtype == torch.bool:
        return cast
    limits = torch.iinfo(out.dtype)
    fits = (source.float() > limits.min - 1.0) & (source.float() < limits.max + 1.0)
    if fits.all():
        return cast
    tensors = {**cast.tensors, name: source.where(fits, 0)}
    return replace(cast, tensors=tensors, outputs=[out.where(fits.to(out.device), 0)])

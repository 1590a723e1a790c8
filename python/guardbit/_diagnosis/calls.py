"""One call of an op or a module, with its reference, as a function of named tensors."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

Tensors = Mapping[str, Tensor]
Function = Callable[[Tensors], list[Tensor]]


@dataclass(frozen=True)
class Call:
    """What went in, what came out, and what should have."""

    op: str
    function: Function
    tensors: Tensors
    outputs: Sequence[Tensor]
    key: Hashable = None
    """Equal for calls whose functions are the same. None, if no other's is."""
    weights: Collection[str] = ()
    """The tensors that are a module's own."""
    is_stock: bool = False
    """Whether it is one of PyTorch's own ops."""
    adds_into_result: bool = False
    """Whether PyTorch's kernels for it keep partial sums there, in its dtype."""

    def size(self) -> int:
        """The elements of all its tensors."""
        return sum(int(x.numel()) for x in (*self.tensors.values(), *self.outputs))

    def held_to_float32(self) -> "Call":
        """The same call, as if it had promised a result in float32."""

        def function(tensors: Tensors) -> list[Tensor]:
            return self.function({name: widened(x) for name, x in tensors.items()})

        return replace(self, function=function, outputs=[*map(widened, self.outputs)], key=None)


@dataclass(frozen=True)
class CatalogueCall:
    """A call of an op whose reference is the engine's own."""

    op: str
    catalogue_op: str
    arguments: Sequence[Any]
    options: Mapping[str, Any]
    outputs: Sequence[Tensor]


AnyCall = Call | CatalogueCall


@dataclass(frozen=True)
class _Named:
    name: str


def is_floating(value: object) -> bool:
    """Whether it is a floating-point tensor."""
    return isinstance(value, Tensor) and bool(value.is_floating_point())


def is_16_bit(dtype: object) -> bool:
    """The dtypes that a model runs in, in place of float32."""
    return dtype is torch.float16 or dtype is torch.bfloat16


def widened(value: Any) -> Any:
    """float32 in the place of a 16-bit dtype, or of that of a tensor."""
    if isinstance(value, Tensor):
        return value.float() if is_16_bit(value.dtype) else value
    return torch.float32 if is_16_bit(value) else value


def tensors_in(tree: object) -> list[Tensor]:
    """Those in its tuples, lists and dicts. Other objects are passed over."""
    if isinstance(tree, Tensor):
        return [tree]
    if isinstance(tree, Mapping):
        tree = list(tree.values())
    return [x for part in tree for x in tensors_in(part)] if isinstance(tree, tuple | list) else []


def take_tensors(name: str, tree: Any, tensors: dict[str, Tensor]) -> Any:
    """Moves a tree's tensors to `tensors`, and gives what `put_tensors` makes it again from."""

    def take(tensor: Tensor) -> _Named:
        unique = f"{name}_{len(tensors)}" if name in tensors else name
        tensors[unique] = tensor.detach()
        return _Named(unique)

    return take(tree) if isinstance(tree, Tensor) else pytree.tree_map_only(Tensor, take, tree)


def put_tensors(template: Any, tensors: Tensors) -> Any:
    """The tree, with these tensors."""
    return pytree.tree_map_only(_Named, lambda named: tensors[named.name], template)


def cloned(tree: Any) -> Any:
    """With each tensor's values in new memory."""
    return pytree.tree_map_only(Tensor, Tensor.clone, tree)


def copied(tree: Any) -> Any:
    """The same, apart from any graph."""

    def copy(x: Tensor) -> Tensor:
        return x.detach().clone().requires_grad_(x.requires_grad)

    return pytree.tree_map_only(Tensor, copy, tree)


def gradients_of(function: Function, names: Sequence[str]) -> Function:
    """Its gradients for these tensors, given "gradient0" and so on for its floating results."""

    def gradients(tensors: Tensors) -> list[Tensor]:
        leaves = {name: tensors[name].detach().requires_grad_() for name in names}
        with torch.enable_grad():
            results = filter(is_floating, function({**tensors, **leaves}))
        pairs = [(x, tensors[f"gradient{i}"]) for i, x in enumerate(results) if x.requires_grad]
        roots, seeds = [x for x, _ in pairs], [seed.to(x.dtype) for x, seed in pairs]
        return [*torch.autograd.grad(roots, [*leaves.values()], seeds, materialize_grads=True)]

    return gradients

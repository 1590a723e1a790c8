"""The parameters and buffers of modules, which guardbit passes as arguments."""

import contextlib
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from guardbit._native import UsageError


def module_of(function: object) -> nn.Module | None:
    """The module that a callable is, is a method of, or was compiled from."""
    owner = getattr(function, "__self__", function)
    return getattr(owner, "_orig_mod", owner) if isinstance(owner, nn.Module) else None


def weights_of(function: object) -> dict[str, Tensor]:
    """Its parameters and then its buffers, by their paths."""
    module = module_of(function)
    return {} if module is None else dict([*module.named_parameters(), *module.named_buffers()])


@contextlib.contextmanager
def holding(function: object, tensors: Mapping[str, Tensor]) -> Iterator[None]:
    """For a while, the module has these in place of its own. Their paths may be another's."""
    module = module_of(function)
    if not tensors:
        yield
        return
    own = weights_of(function)
    paths = list(tensors) if tensors.keys() <= own.keys() else list(own)
    if module is None or len(paths) != len(tensors):
        raise UsageError(f"the kernel must be a module that has {', '.join(tensors)}")
    new = {id(own[path]): tensor for path, tensor in zip(paths, tensors.values(), strict=True)}
    places = [
        (table, name, old)
        for part in module.modules()
        for table in (part._parameters, part._buffers)
        for name, old in table.items()
        if id(old) in new
    ]
    try:
        for table, name, old in places:
            table[name] = new[id(old)]
        yield
        # `self.count = self.count + 1` writes a buffer as much as `+=` does.
        for table, name, old in places:
            now = table[name]
            if now is not new[id(old)] and now is not None and now.shape == old.shape:
                new[id(old)].copy_(now.detach())
    finally:
        for table, name, old in places:
            table[name] = old


def matching_paths(reference: object, kernel: object) -> dict[str, str]:
    """Where the kernel has each weight: found by name, by its values, or by order and shape."""
    ours, theirs = weights_of(reference), weights_of(kernel)

    def form(tensor: Tensor) -> object:
        return tensor.shape, tensor.dtype, isinstance(tensor, nn.Parameter)

    paths = {p: p for p in ours if p in theirs and form(ours[p]) == form(theirs[p])}
    left, others = ([p for p in side if p not in paths] for side in (ours, theirs))
    for path in list(left):
        alike = (p for p in others if form(theirs[p]) == form(ours[path]))
        if equal := next(
            (p for p in alike if torch.equal(theirs[p].cpu(), ours[path].cpu())), None
        ):
            paths[path] = equal
            left.remove(path)
            others.remove(equal)
    if [form(ours[p]) for p in left] == [form(theirs[p]) for p in others]:
        paths |= zip(left, others, strict=True)
    plain = (Tensor, nn.Parameter)  # A subclass may hold its values in any way.
    return {p: paths[p] for p in ours if p in paths and type(theirs[paths[p]]) in plain}


def without_copied(
    paths: Mapping[str, str], kernel: object, run: Callable[[], list[Tensor]]
) -> dict[str, str]:
    """Leaves out the weights that the kernel may read from copies, made when it was built.

    `run` calls the kernel. If it does not read a weight, and has no other tensor that could hold
    it, that is a fault.
    """
    module, own = module_of(kernel), weights_of(kernel)

    def results(changed: str | None) -> list[Tensor]:
        copies = {path: own[path].detach().clone() for path in paths.values()}
        if changed is not None:
            copies[changed] = (copies[changed].float() * 2 + 1).to(copies[changed].dtype)
        with holding(kernel, copies), torch.no_grad():
            return [result.float().nan_to_num() for result in run()]

    usual = results(None)
    # Looked for after a call, which may have made them.
    held = pytree.tree_leaves([vars(part) for part in (module.modules() if module else [])])
    matched = {id(own[path]) for path in paths.values()}
    room = max(
        (x.nbytes for x in held if isinstance(x, Tensor) and id(x) not in matched), default=0
    )

    def is_copied(path: str) -> bool:
        fits = own[path].is_floating_point() and own[path].numel() <= 2 * room  # In 4 bits each.
        return fits and all(map(torch.equal, results(path), usual))

    return {ours: theirs for ours, theirs in paths.items() if not is_copied(theirs)}

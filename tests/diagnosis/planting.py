"""Makes one op wrong in one module, below anything that Python can see of the call."""

import contextlib
import functools

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
PRODUCTS = {aten.mm, aten.addmm, aten.bmm}
OTHER_FUNCTIONS = {
    aten.gelu: lambda x, **_: x * torch.sigmoid(1.702 * x),
    aten.silu: F.gelu,
    aten.relu_: lambda x: x.copy_(F.leaky_relu(x)),
    aten.tanh: F.softsign,
    aten.rsqrt: lambda x: (x.sqrt() + 1e-3).reciprocal(),
}


def _with_first_tensor(change):
    @functools.wraps(change)
    def fault(op, args, kwargs):
        position = -2 if op.overloadpacket in PRODUCTS else 0
        args = list(args)
        args[position] = change(args[position], op)
        return op(*args, **kwargs)

    return fault


def another_function(op, args, kwargs):
    return OTHER_FUNCTIONS[op.overloadpacket](*args, **kwargs)


@_with_first_tensor
def dropped_tail(x, op):
    axis = 1 if op.overloadpacket is aten.convolution else -1
    return x.index_fill(axis, torch.tensor([x.size(axis) - 1], device=x.device), 0)


def narrow_partial_sums(op, args, kwargs):
    *bias, a, b = args
    parts = zip(a.chunk(4, -1), b.chunk(4, -2), strict=True)
    return sum([(x.float() @ y.float()).to(a.dtype) for x, y in parts] + bias)


@_with_first_tensor
def wrong_stride(x, op):
    """Rows are read one element too far apart."""
    line = torch.cat([x.flatten(), x.new_zeros(x.numel())])
    return line.as_strided((x.numel() // x.size(-1), x.size(-1)), (x.size(-1) + 1, 1)).reshape(
        x.shape
    )


def one_element(op, args, kwargs):
    result = op(*args, **kwargs)
    first = result[0] if isinstance(result, tuple) else result
    place = torch.unravel_index(torch.tensor(first.numel() * 5 // 13), first.shape)
    first[place] += first[place].abs() / 4 + first.abs().mean() / 4
    return result


def bad_backward(op, args, kwargs):
    result = op(*args, **kwargs)
    (result[0] if isinstance(result, tuple) else result).mul_(31 / 32)
    return result


class Tracking(TorchDispatchMode):
    """Calls `on_op` with each op's module and pass. A backward op has its forward op's module."""

    def __init__(self, model, on_op):
        super().__init__()
        self.model, self.on_op, self.running, self.made_in = model, on_op, [""], {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        node = torch._C._current_autograd_node()
        if node is None:
            self.made_in.setdefault(torch.autograd._get_sequence_nr() - 1, self.running[-1])
        module = self.running[-1] if node is None else self.made_in.get(node._sequence_nr())
        return self.on_op(op, args, kwargs or {}, module, node is not None)

    @contextlib.contextmanager
    def active(self):
        def enter(name, *_):
            self.running.append(name)

        def leave(*_):
            self.running.pop()

        with contextlib.ExitStack() as hooks, self:
            for name, module in self.model.named_modules():
                hooks.enter_context(
                    module.register_forward_pre_hook(functools.partial(enter, name))
                )
                hooks.enter_context(module.register_forward_hook(leave, always_call=True))
            yield


def planted(model, fault, packet, name, backward=False):
    def on_op(op, args, kwargs, module, is_backward):
        if (op.overloadpacket, module, is_backward) == (packet, name, backward):
            return fault(op, args, kwargs)
        return op(*args, **kwargs)

    return Tracking(model, on_op).active()

"""One set of inputs on a device, and the calls of a kernel on them."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from guardbit import _native
from guardbit._callables import Adapted
from guardbit._subject import devices
from guardbit._subject.arena import Slab


def _is_same_view(a: Tensor, b: Tensor) -> bool:
    return (a.device, a.data_ptr(), a.dtype, a.shape, a.stride()) == (
        b.device,
        b.data_ptr(),
        b.dtype,
        b.shape,
        b.stride(),
    )


def _scalar(argument: Mapping[str, Any], value: Any) -> object:
    if argument["is_dtype"]:
        return getattr(torch, _native.dtype_name(value))
    return float(value) if argument["is_number"] else value


class Placed:
    """All but `device` and `tensors` are JSON. Only `call` runs in the state that the user set."""

    def __init__(
        self,
        op: str,
        how: str,
        device: str,
        tensors: Mapping[str, Tensor],
        geometries: str,
        scalars: str,
    ) -> None:
        self._op, self._how, self._device = json.loads(op), json.loads(how), torch.device(device)
        self._slabs = {
            name: Slab(tensors[name], geometry, self._device)
            for name, geometry in json.loads(geometries).items()
        }
        self._written = [each["written"] for each in self._op["outputs"] if each["written"]]
        self._changed: list[str] = []
        self._drew = False
        given = json.loads(scalars)
        self._arguments: dict[str, Any] = {}
        for argument in self._op["arguments"]:
            name = argument["name"]
            if argument["is_tensor"]:
                self._arguments[name] = self._slabs[name].tensor if name in tensors else None
            else:
                self._arguments[name] = _scalar(argument, given[name])

    def load(self, is_decoy: bool) -> None:
        """Fills the inputs' memory."""
        for slab in self._slabs.values():
            slab.load(is_decoy)

    def call(self, kernel: Adapted, options: str) -> tuple[list[Tensor], list[str], bool]:
        """The results, the switches that it left changed, and whether it drew random numbers."""
        with contextlib.ExitStack() as stack:
            if self._device.type in ("cuda", "xpu"):
                stack.enter_context(getattr(torch, self._device.type).device(self._device))
            if self._how["tf32"]:
                stack.enter_context(devices.allowing_tf32())
            if self._op["differentiated"] or self._how["train"]:
                stack.enter_context(torch.inference_mode(False))
                # A backward pass stays on this thread, where the probes are.
                stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            results = self._results(kernel, options)
        for i, (result, output) in enumerate(zip(results, self._op["outputs"], strict=False)):
            is_input = output["may_be_first_argument"] and result is next(
                iter(self._arguments.values())
            )
            result = result.clone() if output["may_be_view"] or is_input else result
            results[i] = result.unsqueeze(0) if output["is_scalar"] else result
        return results, self._changed, self._drew

    def inspect(self, results: Sequence[Tensor]) -> tuple[list[str], ...]:
        """The inputs that were changed, rightly written, written around, and aliased."""
        if self._device.type != "cpu":
            getattr(torch, self._device.type).synchronize(
                *[self._device] * (self._device.type != "mps")
            )
        changes = {name: slab.changes() for name, slab in self._slabs.items()}
        changed = [name for name, (elements, _) in changes.items() if elements]
        end = len(results) - len(self._op["differentiated"]) * (
            len(results) == len(self._op["outputs"])
        )
        returned = [*results[: end - len(self._written)], *results[end:]]
        return (
            [name for name in changed if name not in self._written],
            [name for name in changed if name in self._written],
            [name for name, (_, others) in changes.items() if others],
            [name for name, slab in self._slabs.items() if any(map(slab.holds, returned))],
        )

    def replay_graph(self, kernel: Adapted, options: str) -> list[Tensor] | None:
        """It is recorded over the decoy, so anything that it baked in from the host shows."""
        if self._device.type != "cuda":
            return None
        with torch.cuda.device(self._device):
            self.load(is_decoy=True)
            graph, (results, *_) = devices.captured(lambda: self.call(kernel, options))
            self.load(is_decoy=False)
            graph.replay()
        return [result.cpu() for result in results]

    def _mode(self) -> contextlib.AbstractContextManager[object]:
        mode = self._how["mode"]
        if mode == "autocast":
            dtype = torch.float16 if self._how["dtype"] == "float16" else torch.bfloat16
            return torch.autocast(self._device.type, dtype)  # type: ignore[no-any-return]
        return getattr(torch, mode)() if mode else contextlib.nullcontext()

    def _random_state(self) -> Tensor | None:
        is_capturing = self._device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        if is_capturing or not self._how["watches_random"]:
            return None
        return (
            torch.cuda.get_rng_state(self._device)
            if self._device.type == "cuda"
            else torch.get_rng_state()
        )

    def _watched(self, kernel: Adapted, arguments: Mapping[str, Any], options: str) -> list[Tensor]:
        values = list(arguments.values())[: self._op["kernel_arguments"]]
        # Whatever the kernel does to grad mode, the next call gets the caller's again.
        with torch.set_grad_enabled(torch.is_grad_enabled()), self._mode():
            random, before = self._random_state(), devices.process_switches(self._device)
            results = kernel[1](values, options)
            after = devices.process_switches(self._device)
        self._changed = [name for name in before if before[name] != after[name]]
        self._drew = random is not None and not random.equal(self._random_state())
        return results

    def _with_writes(
        self, kernel: Adapted, arguments: Mapping[str, Any], options: str
    ) -> list[Tensor]:
        results = self._watched(kernel, arguments, options)
        written = [arguments[name] for name in self._written]
        outputs = self._op["outputs"]
        # Nothing is asked of a kernel's result where the op has none.
        if outputs[0]["written"] and not any(output["is_returned_too"] for output in outputs):
            return written
        return [x for x in results if not any(_is_same_view(x, y) for y in written)] + written

    def _results(self, kernel: Adapted, options: str) -> list[Tensor]:
        arguments = dict(self._arguments)
        if self._op["differentiated"]:
            return self._with_gradients(kernel, arguments, options)
        if not self._how["train"]:
            return self._with_writes(kernel, arguments, options)
        first = next(iter(arguments))
        arguments[first] = arguments[first].detach().requires_grad_()
        results = self._watched(kernel, arguments, options)
        results[0].backward(torch.ones_like(results[0]))
        return [result.detach() for result in results]

    def _with_gradients(
        self, kernel: Adapted, arguments: dict[str, Any], options: str
    ) -> list[Tensor]:
        # Autograd must leave no history on the tensors of the next call.
        arguments |= {name: arguments[name].detach() for name in self._written}
        leaves = []
        for name in self._op["differentiated"]:
            # It lets nothing write a leaf, so a written argument is filled from one.
            tensor, is_written = arguments[name].detach(), name in self._written
            leaves.append((tensor.clone() if is_written else tensor).requires_grad_())
            arguments[name] = tensor.copy_(leaves[-1]) if is_written else leaves[-1]
        results = self._with_writes(kernel, arguments, options)
        if len(results) + len(leaves) != len(self._op["outputs"]):
            return results
        roots, seeds = [], []
        for result, output in zip(results, self._op["outputs"], strict=False):
            if output["gradient"] and not result.requires_grad:
                raise RuntimeError(f"the kernel's {output['name']} has no gradient")
            if output["gradient"]:
                roots.append(result)
                seeds.append(arguments[output["gradient"]])
        gradients = torch.autograd.grad(roots, leaves, seeds, materialize_grads=True)
        # A gradient may rightly be the one that came in, as that of a sum is.
        return [x.detach() for x in results] + [x.detach().clone() for x in gradients]

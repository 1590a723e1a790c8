"""Runs of the model with something changed, which show what its output hangs on."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from guardbit._diagnosis import ops
from guardbit._diagnosis.boundaries import call_in_place_of
from guardbit._diagnosis.calls import Call, is_16_bit, is_floating, tensors_in, widened
from guardbit._diagnosis.decisions import overwrite
from guardbit._diagnosis.interception import Args, Kwargs, Site, aside, is_plain
from guardbit._diagnosis.ops import Invocation
from guardbit._diagnosis.records import gives_infinity
from guardbit._diagnosis.subject import KeepingOutput
from guardbit._diagnosis.watching import Evidence, Watch

aten = torch.ops.aten
RunOp = Callable[[Invocation], Any]


class Rerun(KeepingOutput):
    """It decides as the first run did. Calls at the `replaced` sites give their exact results."""

    def __init__(self, first: Watch, replaced: Collection[Site] = ()) -> None:
        super().__init__(first.references)
        self.first, self.caller = first, first.caller
        # A backward pass that someone wrote is replaced along with its forward pass.
        self._replaced = {*replaced, *(site._replace(is_backward=False) for site in replaced)}

    def compute(self, invocation: Invocation, site: Site, run: RunOp) -> Any:
        """The result of a call that is not replaced."""
        return run(invocation)

    def op(self, invocation: Invocation, site: Site, run: RunOp) -> Any:
        if site in self._replaced:
            result = self._exact(invocation, site, run)
        else:
            result = self.compute(invocation, site, run)
        if outputs := invocation.outputs(result):
            place = (site, self.calls_at[site])
            aside(lambda: self.first.decisions.repeat(place, invocation, outputs))
        return result

    def module(self, module: nn.Module, args: Args, kwargs: Kwargs, site: Site) -> Any:
        reference = self.first.setup.pairing.reference_for(module)
        if site in self._replaced and reference is not None:
            if module in self.first.run_uncompiled:
                return self.uncompiled(module, args, kwargs)
            return self._in_place_of(module, reference, args, kwargs)
        return super().module(module, args, kwargs, site)

    def whole(self, function: Callable[..., Any], args: Args, kwargs: Kwargs, site: Site) -> Any:
        reference = self.first.setup.whole_reference
        if site in self._replaced and reference is not None:
            return self._in_place_of(function, reference, args, kwargs)
        with self.as_when_alone(function):
            return function(*args, **kwargs)

    def _in_place_of(
        self, real: object, reference: Callable[..., Any], args: Args, kwargs: Kwargs
    ) -> Any:
        assert self.undo
        self.undo.before_call(reference)
        return call_in_place_of(real, reference, args, kwargs)

    def _exact(self, invocation: Invocation, site: Site, run: RunOp) -> Any:
        reference = self.references.of(invocation.op)
        tensors = tensors_in([*invocation.named.values()])
        is_above_autograd = run is not Invocation.run and torch.is_grad_enabled()
        has_gradients = is_above_autograd and any(x.requires_grad for x in tensors)
        if callable(reference) and has_gradients and not invocation.written:
            return reference(*invocation.args, **invocation.kwargs)
        before = aside(invocation.copied if reference else invocation.preserved)
        result = run(invocation)

        def correct() -> None:
            for name in invocation.changed_since(before) if reference else ():
                pytree.tree_map(overwrite, invocation.named[name], before.named[name])
            call = ops.call_of(before, invocation.outputs(result), reference)
            for output, right in zip(call.outputs, self.first.setup.judge.exact(call), strict=True):
                overwrite(output, right)

        aside(correct)
        return result


class InFloat32(Rerun):
    """Each op takes float32 in the place of 16 bits, so no copy of the model is made.

    Results at the `rounded` sites are rounded to these dtypes, or else only overflow as those do.
    """

    runs_compiled_code = False

    def __init__(
        self,
        first: Watch,
        replaced: Collection[Site],
        rounded: Mapping[Site, torch.dtype] | None = None,
        only_overflow: bool = False,
    ) -> None:
        super().__init__(first, replaced)
        self._rounded = rounded or {}
        self._only_overflow = only_overflow

    def op(self, invocation: Invocation, site: Site, run: RunOp) -> Any:
        op, named = invocation.op, invocation.named
        # Autograd insists on a parameter's dtype for its gradient.
        if site.is_backward and op.overloadpacket is aten._to_copy:
            return run(invocation)
        if not ops.is_stock(op) and self.references.of(op) is None:
            return self._in_own_dtypes(invocation, site, run)
        kept = ["weight"] if op.overloadpacket is aten.embedding else []
        changed = {n: pytree.tree_map(widened, v) for n, v in named.items() if n not in kept}
        if "half_to_float" in named:
            changed["half_to_float"] = False
        wide = invocation.with_arguments(named | changed)
        result = super().op(wide, site, run)
        for narrow, output in zip(invocation.written, wide.written, strict=True):
            if narrow is not output:
                narrow.copy_(output)
                result = narrow if result is output else result
        result = result if invocation.written else pytree.tree_map(widened, result)
        if site in self._rounded:
            aside(lambda: self._round(invocation.outputs(result), self._rounded[site]))
        return result

    def module(self, module: nn.Module, args: Args, kwargs: Kwargs, site: Site) -> Any:
        # Before any op is called, convolutions check the dtype of their bias, and RNNs of all.
        own = module.named_parameters(recurse=False)
        checked = (each for each in own if each[1].dim() == 1 or isinstance(module, nn.RNNBase))
        wide = {name: x.float() for name, x in checked if is_16_bit(x.dtype)}
        if wide:
            args, kwargs = pytree.tree_map_only(Tensor, widened, (args, kwargs))
        with mock.patch.dict(module._parameters, wide):
            return super().module(module, args, kwargs, site)

    def compute(self, invocation: Invocation, site: Site, run: RunOp) -> Any:
        # Another's kernel may take only 16 bits.
        reference = self.references.of(invocation.op)
        if isinstance(reference, str):
            ours = getattr(torch.ops.guardbit, reference, None)
            if ours is None or ops.catalogue_op_like(invocation.op) is None:
                return self._in_own_dtypes(invocation, site, run)
            return run(replace(invocation, op=ours.default))
        if reference is not None and not invocation.written:
            return reference(*invocation.args, **invocation.kwargs)
        return self._in_own_dtypes(invocation, site, run) if reference else run(invocation)

    def _exact(self, invocation: Invocation, site: Site, run: RunOp) -> Any:
        if ops.is_stock(invocation.op):
            return super()._exact(invocation, site, run)
        if callable(self.references.of(invocation.op)) and not invocation.written:
            return self.compute(invocation, site, run)
        return self._in_own_dtypes(invocation, site, lambda own: Rerun._exact(self, own, site, run))

    def _in_own_dtypes(self, invocation: Invocation, site: Site, run: RunOp) -> Any:
        dtypes = iter(self.first.given_dtypes.get(site, ()))
        named = pytree.tree_map_only(
            Tensor, lambda x: x.to(next(dtypes, x.dtype)), invocation.named
        )
        own = invocation.with_arguments(named)
        result = run(own)
        for wide, output in zip(invocation.written, own.written, strict=True):
            if wide is not output:
                wide.copy_(output)
                result = wide if result is output else result
        return result if invocation.written else pytree.tree_map(widened, result)

    def _round(self, outputs: Sequence[Tensor], dtype: torch.dtype) -> None:
        for output in filter(is_floating, outputs):
            narrow = output.detach().to(dtype).to(output.dtype)
            is_rounded = narrow.isinf() if self._only_overflow else torch.tensor(True)
            overwrite(output, narrow.where(is_rounded.to(output.device), output.detach()))


class LookingForOverflows(Rerun):
    """Finds the sites that make an infinity."""

    runs_compiled_code = False

    def __init__(self, first: Watch, replaced: Collection[Site]) -> None:
        super().__init__(first, replaced)
        self.overflows: dict[Site, torch.dtype] = {}

    def compute(self, invocation: Invocation, site: Site, run: RunOp) -> Any:
        before = aside(invocation.preserved)
        result = run(invocation)
        outputs = [x for x in invocation.outputs(result) if is_plain(x)]
        is_written = not ops.only_allocates(invocation.op)
        if is_written and aside(lambda: gives_infinity([*before.named.values()], outputs)):
            self.overflows.setdefault(site, next(filter(is_floating, outputs)).dtype)
        return result


class GatheringEvidence(Rerun):
    """Explains the first call at a site that is wrong, or that is if it is held to float32."""

    runs_compiled_code = False

    def __init__(
        self, first: Watch, site: Site, held_to_float32: bool, must_overflow: bool
    ) -> None:
        super().__init__(first)
        self.evidence: Evidence | None = None
        self._site = site
        self._held_to_float32 = held_to_float32
        self._must_overflow = must_overflow

    def compute(self, invocation: Invocation, site: Site, run: RunOp) -> Any:
        if site != self._site or self.evidence:
            return run(invocation)
        before = aside(invocation.preserved)
        result = run(invocation)
        aside(lambda: self._explain(before, [x.detach() for x in invocation.outputs(result)]))
        return result

    def _explain(self, before: Invocation, outputs: list[Tensor]) -> None:
        reference = self.references.of(before.op)
        if self._must_overflow and not gives_infinity([*before.named.values()], outputs):
            return
        if reference is None and not ops.is_stock(before.op):
            return
        call = ops.call_of(before, outputs, reference)
        if isinstance(call, Call):
            setup = self.first.setup
            held = call.held_to_float32() if self._held_to_float32 else call
            report, is_of_sample = setup.judge.explain(held, setup.out)
            self.evidence = Evidence(report, is_of_sample) if report.bundle else None

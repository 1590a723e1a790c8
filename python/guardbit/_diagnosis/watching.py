"""The first run, in which each call is judged on the inputs that it really got."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from guardbit._diagnosis import ops
from guardbit._diagnosis.boundaries import Boundary, ChildCall, floating_inputs
from guardbit._diagnosis.calls import AnyCall, copied, is_floating, tensors_in
from guardbit._diagnosis.decisions import Decisions
from guardbit._diagnosis.interception import Args, Kwargs, Site, aside, is_compiled, is_plain
from guardbit._diagnosis.judging import Grade, Judge, Outcome, unjudged
from guardbit._diagnosis.module_verdicts import has_custom_node, judge_module, takes_answers
from guardbit._diagnosis.ops import Invocation, References
from guardbit._diagnosis.pairing import Pairing
from guardbit._diagnosis.progress import Progress
from guardbit._diagnosis.records import Range, Record, gives_infinity
from guardbit._diagnosis.state import memory_of
from guardbit._diagnosis.subject import KeepingOutput
from guardbit._native import UsageError
from guardbit._report import Report
from guardbit._tracing.capture import SHAPE_ONLY

RANDOM = "it draws random numbers"
_NO_REFERENCE = "it has no reference; give one in `references`"
_UNSEEN = "it runs outside PyTorch's dispatcher; judge its module with `reference`"
_COMPILED = "its ops ran one by one instead; compile a module to have its code judged"
_BACKWARD = "its ops were judged, but not its formula; judge its module with `reference`"


@dataclass(frozen=True)
class Setup:
    """What all runs of one diagnosis share."""

    references: References
    out: Path
    pairing: Pairing = field(default_factory=Pairing)
    whole_reference: Callable[..., Any] | None = None
    """Of a model that shares no modules with it."""
    judge: Judge = field(default_factory=Judge)
    progress: Progress = field(default_factory=Progress)


@dataclass(frozen=True)
class Evidence:
    """The engine's report on a culprit."""

    report: Report
    is_of_sample: bool


def _compiled_function() -> FrameType | None:
    """The frame of one that is running without its compiled code."""
    frame = sys._getframe()
    while frame.f_back:
        caller = frame.f_back.f_code
        # In older versions it has the name of the wrapper of `disable`, but other variables.
        is_older = (
            caller.co_name == "_fn" and "saved_dynamic_layer_stack_depth" in caller.co_varnames
        )
        if (caller.co_name == "compile_wrapper" or is_older) and "_dynamo" in caller.co_filename:
            return frame
        frame = frame.f_back
    return None


class Watch(KeepingOutput):
    """It keeps no tensor of a call but its decisions."""

    def __init__(self, setup: Setup, backward: bool, model: nn.Module | None) -> None:
        super().__init__(setup.references)
        self.setup = setup
        self.records: list[Record] = []
        self.decisions = Decisions()
        self.first_wrong: Record | None = None
        self.evidence: Evidence | None = None
        """On that call."""
        self.roots: dict[nn.Module, None] = dict.fromkeys([model] if model is not None else [])
        self.given_dtypes: dict[Site, list[torch.dtype]] = {}
        """Of the tensors that each custom op got."""
        self.run_uncompiled: set[nn.Module] = set()
        """Compiled modules that could not be judged, so that their sources were run too."""
        self._backward = backward
        self.entered: set[nn.Module] = set()
        self._module_count = 1
        self._open: list[tuple[Boundary, int]] = []
        """The boundaries that are running, each with the depth of its module."""
        self._unwritten: dict[int, Site] = {}
        self._judged_nodes: set[int] = set()
        """Of the autograd graph, by their numbers."""
        self._listed_frame: FrameType | None = None

    def op(self, invocation: Invocation, site: Site, run: Callable[[Invocation], Any]) -> Any:
        if ops.only_allocates(invocation.op):
            result = run(invocation)
            if is_floating(result) and is_plain(result) and result.numel() > 0:
                name = self.custom_op or "unknown kernel"
                self._unwritten[memory_of(result)] = site._replace(op=name)
            return result
        self._list_what_surrounds(site)
        reference = self.references.of(invocation.op)
        before = invocation
        if reference or invocation.written_names:
            before = aside(invocation.copied if reference else invocation.preserved)
        if not ops.is_stock(invocation.op):
            self.given_dtypes[site] = [x.dtype for x in tensors_in([*before.named.values()])]
        boundary = None
        if self._backward and callable(reference) and not before.written_names:
            boundary = Boundary(site.op, invocation.op, reference, before.args, before.kwargs)
        first_node = torch.autograd._get_sequence_nr()
        result = run(invocation)
        outputs = [x for x in invocation.outputs(result) if is_plain(x)]
        self._list_unseen_kernels(invocation, outputs)
        if reference and (changed := aside(lambda: invocation.changed_since(before))):
            cause = f"it writes its argument {changed[0]}, which its schema does not declare"
            self._add(Record(site, Outcome(Grade.WRONG, 1e6, reason=cause), Range()), None)
        elif outputs and any(map(is_floating, [*outputs, *tensors_in(invocation.args)])):
            aside(lambda: self._judge_op(before, site, outputs))
        if outputs:
            place = (site, self.calls_at[site])
            aside(lambda: self.decisions.note(place, invocation, outputs))
        if boundary and any(x.requires_grad for x in outputs):
            self._judge_gradients(boundary, site, first_node)
        return result

    def passed_over(self, invocation: Invocation, site: Site) -> None:
        tensors = tensors_in(invocation.args)
        if any(map(is_floating, tensors)) and not any(x.is_meta for x in tensors):
            self._list(site, "its tensors are sparse or nested")

    def in_other_thread(self, module: nn.Module) -> None:
        self._list(Site(type(module).__name__, module, *self.caller), "it ran in another thread")

    def returned(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            if site := self._unwritten.pop(memory_of(tensor), None):
                self._list(site, _UNSEEN)

    def module(self, module: nn.Module, args: Args, kwargs: Kwargs, site: Site) -> Any:
        if len(self.modules) == 1 and not any(module in root.modules() for root in self.roots):
            self.roots[module] = None
        if len(self.modules) == 1:
            self._module_count = max(self._module_count, len(list(module.modules())))
        self.entered.add(module)
        pairing = self.setup.pairing
        parent, depth = self._open[-1] if self._open else (None, 0)
        is_child = parent and not any(m in pairing.shared for m in self.modules[depth:-1])
        inputs = aside(lambda: copied(floating_inputs(args, kwargs))) if is_child else []

        def run() -> Any:
            return super(Watch, self).module(module, args, kwargs, site)

        if (reference := pairing.reference_for(module)) is None:
            result = run()
        else:
            result = self._bounded(Boundary(site.op, module, reference, args, kwargs), site, run)
        if parent and is_child and module in pairing.shared:
            answer = aside(lambda: copied(result))
            parent.children.append(ChildCall(module, pairing.shared[module], inputs, answer))
        return result

    def whole(self, function: Callable[..., Any], args: Args, kwargs: Kwargs, site: Site) -> Any:
        assert self.setup.whole_reference

        def run() -> Any:
            with self.as_when_alone(function):
                return function(*args, **kwargs)

        boundary = Boundary(site.op, function, self.setup.whole_reference, args, kwargs)
        return self._bounded(boundary, site, run)

    def _bounded(self, boundary: Boundary, site: Site, run: Callable[[], Any]) -> Any:
        aside(boundary.keep_arguments)
        first_record, first_node = len(self.records), torch.autograd._get_sequence_nr()
        self._open.append((boundary, len(self.modules)))
        try:
            result = run()
        finally:
            self._open.pop()
        results = [x for x in tensors_in(result) if is_plain(x) and x.numel() > 0]
        if not results:
            return result
        self.returned(results)
        inner = self.records[first_record:]
        record = aside(lambda: self._judge_boundary(boundary, site, result, inner))
        module = boundary.real
        is_open = record.outcome.grade is Grade.UNJUDGED or record.outcome.overflowed
        if isinstance(module, nn.Module) and is_compiled(module) and is_open:
            # Its own ops at least show where a dtype is too narrow.
            self.run_uncompiled.add(module)
            with torch.random.fork_rng(devices=()):
                self.uncompiled(module, *aside(boundary.fresh_arguments))
        elif self._backward and any(x.requires_grad for x in results):
            has_own_backward = record.covers_others or not boundary.children
            has_own_backward |= has_custom_node(results, first_node)
            if has_own_backward:
                self._judge_gradients(boundary, site, first_node)
        return result

    def _judge_op(self, before: Invocation, site: Site, outputs: list[Tensor]) -> None:
        before, outputs = ops.without_kept_sums(before, [x.detach() for x in outputs])
        reference = self.references.of(before.op)
        call = None
        if before.is_random:
            outcome = unjudged(RANDOM)
        elif reference is None and not ops.is_stock(before.op):
            outcome = unjudged(_NO_REFERENCE)
        else:
            call = ops.call_of(before, outputs, reference)
            outcome = self.setup.judge.judge(call)
        if outcome.is_refused and self.references.is_given(before.op):
            raise UsageError(f"references: that of {site.op} cannot be used: {outcome.reason}")
        record = self._add(Record(site, outcome, Range.of(outputs)), call)
        is_infinite = outcome.grade is Grade.UNJUDGED and math.isinf(record.range.largest)
        if outcome.overflowed or is_infinite:
            record.overflows = gives_infinity([*before.named.values()], outputs)

    def _judge_boundary(
        self, boundary: Boundary, site: Site, result: object, inner: Sequence[Record]
    ) -> Record:
        children = boundary.children if takes_answers(boundary, result) else []
        call, outcome = judge_module(self.setup.judge, boundary, result, children)
        record = Record(site, outcome, Range.of(call.outputs), is_module=True)
        apart = {part for child in children for part in child.module.modules()}
        for other in inner:
            if other.outcome.grade is not Grade.UNJUDGED or other.site.module in apart:
                continue
            record.covers_others = True
            if outcome.grade is not Grade.UNJUDGED and other.outcome.reason != RANDOM:
                other.outcome = Outcome(Grade.RIGHT)
        if outcome.overflowed and not inner and not isinstance(boundary.real, nn.Module):
            record.overflows = gives_infinity([boundary.args, boundary.kwargs], call.outputs)
        return self._add(record, call)

    def _judge_gradients(self, boundary: Boundary, site: Site, first_node: int) -> None:
        nodes = range(first_node, torch.autograd._get_sequence_nr())

        def compute(differentiate: Callable[[], list[Tensor]]) -> list[Tensor]:
            with self.as_when_alone(boundary.real), torch.random.fork_rng(devices=()):
                return differentiate()

        def judge() -> None:
            try:
                call = boundary.gradients(compute)
            except RuntimeError as error:
                self._list(site._replace(is_backward=True), str(error).partition("\n")[0])
                return
            if call is not None:
                outcome = self.setup.judge.judge(call)
                record = Record(site._replace(is_backward=True), outcome, Range.of(call.outputs))
                record.is_module = not isinstance(boundary.real, torch._ops.OpOverload)
                self._add(record, call)
                self._judged_nodes.update(nodes)

        aside(judge)

    def _add(self, record: Record, call: AnyCall | None) -> Record:
        self.records.append(record)
        if record.outcome.grade is Grade.WRONG and self.first_wrong is None:
            self.first_wrong = record
            if call is not None:
                self.evidence = Evidence(*self.setup.judge.explain(call, self.setup.out))
        share = len(self.entered) / self._module_count
        self.setup.progress.show(share, f"judged {len(self.records)} calls: {record.site.op}")
        return record

    def _list(self, site: Site, reason: str) -> None:
        node = torch._C._current_autograd_node()
        if node is None or node._sequence_nr() not in self._judged_nodes:
            self.records.append(Record(site, unjudged(reason), Range()))

    def _list_unseen_kernels(self, invocation: Invocation, outputs: Sequence[Tensor]) -> None:
        """Memory that is read before any op has written it was written by something else."""
        if not self._unwritten:
            return
        for output in outputs:
            self._unwritten.pop(memory_of(output), None)
        if invocation.op.overloadpacket not in SHAPE_ONLY:
            self.returned(tensors_in([*invocation.named.values()]))

    def _list_what_surrounds(self, site: Site) -> None:
        node = torch._C._current_autograd_node()
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            self._list(site._replace(op=node.name()), _BACKWARD)
            self._judged_nodes.add(node._sequence_nr())
        frame = None if any(map(is_compiled, self.modules)) else _compiled_function()
        if frame is not None and frame is not self._listed_frame:
            self._list(site._replace(op=f"torch.compile({frame.f_code.co_name})"), _COMPILED)
        self._listed_frame = frame

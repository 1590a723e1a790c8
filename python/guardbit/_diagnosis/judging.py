"""Takes calls to the engine, and traces each kind of call only once."""

import enum
import json
import re
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from guardbit import _api, _native
from guardbit._diagnosis import sampling
from guardbit._diagnosis.calls import AnyCall, Call, CatalogueCall
from guardbit._formula import Formula
from guardbit._report import Report
from guardbit._request import prepare
from guardbit._subject.devices import takes_tf32

# In elements. A trace keeps its example.
_MOST_KEPT = 1 << 23
_LARGEST_CALL = 1 << 27
_LARGEST_OUTPUT = 1 << 24
_LARGEST_BUNDLE = 1 << 18
# Three roundings in place of one use about this many times the limit.
_FEW_ROUNDINGS = 3
_SUMS = ("partial sums", "products")
_PRODUCT = re.compile(r"mm|mv|dot|convolution$|attention")


class Grade(enum.Enum):
    """What became of a call."""

    RIGHT = "right"
    ROUNDS = "rounds intermediates"
    QUANTISED = "quantised"
    WRONG = "wrong"
    UNJUDGED = "not judged"


@dataclass(frozen=True)
class Outcome:
    """The verdict on one call."""

    grade: Grade
    share: float = 0
    """Of its error limit."""
    overflowed: bool = False
    reason: str = ""
    """Why it was not judged, or what is wrong besides its values."""
    is_sampled: bool = False
    is_refused: bool = False
    """Whether its reference could not be used."""


def unjudged(reason: str) -> Outcome:
    """For a call that gets no verdict."""
    return Outcome(Grade.UNJUDGED, reason=reason)


@dataclass(frozen=True)
class _Traced:
    formula: Formula
    rounding_points: Sequence[str]
    size: int


def _inputs(call: Call) -> dict[str, Tensor]:
    """The engine needs one, even for `zeros`."""
    return dict(call.tensors) or {"unused": torch.zeros(1)}


def _reference(call: Call) -> Callable[..., list[Tensor]]:
    function, dtypes = call.function, [x.dtype for x in call.outputs]

    def reference(**tensors: Tensor) -> list[Tensor]:
        return [x.to(dtype) for x, dtype in zip(function(tensors), dtypes, strict=True)]

    reference.__name__ = sampling.plain_name(call)
    return reference


def _as_pytorch_computes(call: Call, points: Sequence[str]) -> dict[str, Any]:
    """The contract that a stock op is known to keep, under the switches that are set."""
    name, out = sampling.plain_name(call), call.outputs[0]
    may_round = [p for p in points if p not in _SUMS or call.adds_into_result]
    if out.device.type != "cuda" or not _PRODUCT.search(name):
        return {"may_round": may_round}
    matmul = torch.backends.cuda.matmul
    splits = {
        torch.float16: matmul.allow_fp16_reduced_precision_reduction,
        torch.bfloat16: matmul.allow_bf16_reduced_precision_reduction,
    }
    may_round += _SUMS[:1] if splits.get(out.dtype) and _SUMS[0] not in may_round else []
    may_round += ["three tf32 products"] * ("attention" in name)
    tf32 = takes_tf32(torch.backends.cudnn if "convolution" in name else matmul)
    # Whether cuBLAS ever promotes its fp8 sums depends on `use_fast_accum`.
    unpromoted = {"promote_every": 1 << 16} if "scaled" in name and "mm" in name else {}
    return {"may_round": may_round, "tf32": tf32} | unpromoted


def _is_finite(values: Iterable[object]) -> bool:
    return all(x.float().isfinite().all() for x in values if isinstance(x, Tensor))


def _outcome(result: Mapping[str, Any], inputs: Sequence[object]) -> Outcome:
    share = (result["errors"] or {"budget": 0})["budget"]
    if result["status"] == "wrong":
        return Outcome(Grade.WRONG, share or 1e6)
    if result["status"] != "pass" or not result["judged"]:
        is_vacuous = all(each["check"] == "vacuous" for each in result["findings"])
        loose = "any result would pass" if _is_finite(inputs) else "its inputs are not finite"
        return unjudged(loose if is_vacuous else result["findings"][0]["message"])
    return Outcome(Grade.RIGHT, share, result["overflowed"] > 0)


def _reason(error: Exception) -> str:
    lines = str(error).splitlines() or [type(error).__name__]
    # The tracer lists the ops that it refuses below a heading, each with its place.
    return re.sub(
        r" \([^()]*\)$", "", lines[1 if lines[0].endswith(":") and lines[1:] else 0].strip()
    )


class Judge:
    """Its methods expect a thread with no modes, no autocast and gradients on."""

    def __init__(self) -> None:
        self._traces: OrderedDict[Hashable, _Traced | str] = OrderedDict()
        self._kept = 0

    def judge(self, call: AnyCall) -> Outcome:
        """A call that guardbit cannot follow is not judged, and the outcome says why."""
        try:
            if isinstance(call, CatalogueCall):
                return self._whole(call)
            if any(x.dtype == torch.float64 or x.is_complex() for x in call.outputs):
                return unjudged("its result is float64 or complex")
            sample = sampling.sample_of(call)
            outcome = self._graded(sample)
            is_sampled = sample.outputs[0].numel() < call.outputs[0].numel()
            if outcome.grade is Grade.WRONG and is_sampled and sampling.is_sampled_by_trial(call):
                whole = self._graded(call)
                return outcome if whole.grade is Grade.UNJUDGED else whole
            return replace(outcome, is_sampled=is_sampled)
        except Exception as error:
            return Outcome(Grade.UNJUDGED, reason=_reason(error), is_refused=True)

    def exact(self, call: AnyCall) -> list[Tensor]:
        """The float64 results, rounded once."""
        formula, inputs, settings = self._request(call, {})
        results = formula.exact(inputs, settings)
        return [right.view(x.shape) for right, x in zip(results, call.outputs, strict=True)]

    def explain(self, call: AnyCall, out: Path) -> tuple[Report, bool]:
        """Finds a failure's cause and writes its bundle. It also says if those are of a sample."""
        if isinstance(call, CatalogueCall):
            given: dict[str, Any] = {"op": call.catalogue_op, "inputs": call.arguments, "out": out}
            given |= {"options": call.options}
            # With the kernel at hand, the failure can be shrunk.
            report = _api.verify(call.op, **given, shrink_seconds=10)
            return (report if report.bundle else _api.judge(call.outputs, **given)), False
        small = sampling.sample_of(call)
        for each in ([call] if call.size() <= _LARGEST_BUNDLE else []) + [small]:
            report = _api.judge(
                [x.clone() for x in each.outputs],
                reference=_reference(each),
                inputs=_inputs(each),
                writes=[],
                out=out,
            )
            if report.bundle:
                break
        return report, each.size() < call.size()

    def _graded(self, call: Call) -> Outcome:
        if call.size() > _LARGEST_CALL or sum(x.numel() for x in call.outputs) > _LARGEST_OUTPUT:
            return unjudged("it is too large, and cannot be cut into parts")
        call = call if call.key else replace(call, key=object())
        strict = self._whole(call)
        if strict.grade is not Grade.WRONG:
            return strict
        if call.is_stock:
            points = self._traced(call).rounding_points
            looser = self._whole(call, _as_pytorch_computes(call, points))
            is_product = _PRODUCT.search(sampling.plain_name(call)) and not call.adds_into_result
            most = 1 if is_product else _FEW_ROUNDINGS
            rounds = looser.grade is not Grade.UNJUDGED and looser.share <= most
        else:
            # A reference may itself be made of stock ops that round more than their formulas say.
            with torch.no_grad():
                natively = _reference(call)(**call.tensors)
            own = self._whole(replace(call, outputs=natively))
            if own.grade is Grade.WRONG and not any(map(_is_finite, (call.outputs, natively))):
                return unjudged("its reference overflows too, when PyTorch runs it")
            rounds = own.grade is Grade.WRONG and strict.share <= 2 * own.share <= 100
        return replace(strict, grade=Grade.ROUNDS) if rounds else strict

    def _whole(self, call: AnyCall, changes: Mapping[str, Any] | None = None) -> Outcome:
        formula, inputs, settings = self._request(call, changes or {})
        return _outcome(json.loads(formula.judge(list(call.outputs), inputs, settings)), inputs)

    def _request(self, call: AnyCall, changes: Mapping[str, Any]) -> tuple[Formula, list[Any], str]:
        settings: dict[str, Any] = {"contract": dict(changes)}
        if isinstance(call, Call):
            return self._traced(call).formula, [*_inputs(call).values()], json.dumps(settings)
        formula = Formula(json.dumps({"op": call.catalogue_op, "settings": {}}), [])
        return formula, list(call.arguments), json.dumps(settings | {"options": call.options})

    def _traced(self, call: Call) -> _Traced:
        forms = [(name, x.shape, x.dtype, x.device) for name, x in call.tensors.items()]
        key = (call.key or object(), *forms, *(x.dtype for x in call.outputs))
        if key not in self._traces:
            self._traces[key] = self._trace(call)
        self._traces.move_to_end(key)
        traced = self._traces[key]
        while self._kept > _MOST_KEPT and len(self._traces) > 1:
            self._kept -= getattr(self._traces.popitem(last=False)[1], "size", 0)
        if isinstance(traced, str):
            raise _native.UsageError(traced)
        return traced

    def _trace(self, call: Call) -> _Traced | str:
        """Or why it cannot be traced."""
        try:
            prepared = prepare(None, reference=_reference(call), inputs=_inputs(call), writes=[])
            formula = Formula(prepared.as_json(), prepared.references)
        except _native.UsageError as error:
            return str(error)
        points = json.loads(prepared.references[0].example()[0])["rounding_points"]
        traced = _Traced(formula, points, call.size() + 4096)
        self._kept += traced.size
        return traced

"""From the first run's records to a verdict, which further runs must bear out."""

import functools
import math
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from guardbit._diagnosis import outputs
from guardbit._diagnosis.calls import is_16_bit
from guardbit._diagnosis.interception import Site
from guardbit._diagnosis.judging import Grade
from guardbit._diagnosis.outputs import Output, distance, in_words
from guardbit._diagnosis.pairing import named_modules, outermost
from guardbit._diagnosis.records import Record
from guardbit._diagnosis.remedy import Remedy, find_remedy
from guardbit._diagnosis.reruns import GatheringEvidence, InFloat32, LookingForOverflows, Rerun
from guardbit._diagnosis.subject import Subject
from guardbit._diagnosis.watching import Evidence, Watch
from guardbit._tracing.steps import dtype_name

# float32's own roundings, in another order, stay far below this.
_LEAST_HARM = 1e-3
# However many roundings there are, an output that is further off than this is no longer the same.
MOST_DRIFT = 0.25


@dataclass
class Conclusion:
    """What the runs showed."""

    verdict: str = "clean"
    culprit: Record | None = None
    evidence: Evidence | None = None
    cause: str | None = None
    proof: list[str] = field(default_factory=list)
    remedy: str | None = None
    distance: float | None = None
    """Of the output from a float32 run's."""
    limit: float | None = None
    notes: list[str] = field(default_factory=list)
    doubt: str | None = None
    """Why it has not passed, though there is no culprit."""


def _sites(records: Sequence[Record]) -> list[Site]:
    return list(dict.fromkeys(record.site for record in records))


def _costliest(sites: Sequence[Site], cost: Callable[[Sequence[Site]], float]) -> Site:
    while len(sites) > 1:
        sites = max(sites[: len(sites) // 2], sites[len(sites) // 2 :], key=cost)
    return sites[0]


class Blame:
    """`output` is empty if the first run raised an exception."""

    def __init__(self, subject: Subject, first: Watch, output: Output) -> None:
        self._subject, self._first, self._output = subject, first, output
        self._records = first.records
        self._runs = 0
        self._failure = ""
        self._unquantised: list[Site] = []
        """Layers whose error is accepted, and so is left out of each distance."""
        self._found = Conclusion()
        narrow = [record for record in self._records if is_16_bit(record.range.dtype)]
        self._narrow = {record.site: record.range.dtype for record in narrow}
        self._unit = max((torch.finfo(dtype).eps / 2 for dtype in self._narrow.values()), default=0)
        # Unrelated roundings add up as the root of their number.
        self._limit = min(max(self._unit * (4 + 2 * len(narrow) ** 0.5), _LEAST_HARM), MOST_DRIFT)

    def conclude(self) -> Conclusion:
        """The first of the verdicts that holds."""
        found = self._found
        if wrong := self._graded(Grade.WRONG):
            self._blame_wrong_call(wrong)
            return found
        overflows = [record for record in self._records if record.overflows]
        is_spoilt = outputs.is_spoilt(self._output)
        if not (self._narrow or self._doubtful() or overflows or is_spoilt):
            return found
        if outputs.is_spoilt(self._wide) and is_spoilt:
            self._explain_spoilt(overflows)
        elif math.isnan(drift := distance(self._output, self._wide)):
            why = self._failure or "they have no floating-point result in common"
            found.doubt = "the float32 run failed" if self._failure else None
            found.notes.append(f"The output was not compared with a float32 run: {why}.")
            if overflows and (is_spoilt or not self._output):
                self._blame_precision(overflows[0], overflows)
        else:
            found.distance, found.limit = drift, self._limit
            self._blame_drift(drift, overflows)
        return found

    def distance_from(self, reference: Callable[..., Any]) -> float | None:
        """Between the float32 runs of both, unless rounding explains it."""
        run = InFloat32(self._first, ())
        run.namesakes = {theirs: ours for ours, theirs in self._first.setup.pairing.shared.items()}
        subject = replace(self._subject, function=reference, backward=False)
        theirs = self._run(run, subject)
        drift = distance(self._wide, theirs) if theirs and self._wide else math.nan
        if math.isnan(drift) and self._failure:
            self._found.doubt = f"it could not be compared with the reference ({self._failure})"
        return drift if drift > self._limit else None

    def _graded(self, grade: Grade) -> list[Record]:
        return [record for record in self._records if record.outcome.grade is grade]

    def _doubtful(self) -> list[Record]:
        """Those that are no fault unless they harm the output."""
        unjudged = [record for record in self._graded(Grade.UNJUDGED) if record.is_module]
        return [*self._graded(Grade.ROUNDS), *self._graded(Grade.QUANTISED), *unjudged]

    def _run(self, run: Rerun, subject: Subject | None = None) -> Output:
        self._runs += 1
        self._first.setup.progress.show(1 - 0.9**self._runs, f"run {self._runs + 1} of the model")
        try:
            with warnings.catch_warnings():  # The first run has shown them.
                warnings.simplefilter("ignore")
                return (subject or self._subject).run(run)
        except Exception as error:
            self._failure = f"it raised {type(error).__name__}: {str(error).partition(chr(10))[0]}"
            return {}

    @functools.cached_property
    def _replaced_in_float32(self) -> list[Site]:
        covering = [record for record in self._records if record.covers_others]
        modules = [record for record in self._doubtful() if record.is_module]
        return _sites([*self._graded(Grade.WRONG), *covering, *modules])

    @functools.cached_property
    def _wide_run(self) -> InFloat32:
        return InFloat32(self._first, self._replaced_in_float32)

    @functools.cached_property
    def _wide(self) -> Output:
        return self._run(self._wide_run)

    def _drift_with_replaced(self, sites: Collection[Site]) -> float:
        return distance(self._run(Rerun(self._first, [*sites, *self._unquantised])), self._wide)

    def _cost_of(self, rounded: Mapping[Site, torch.dtype], only_overflow: bool = False) -> float:
        run = InFloat32(self._first, self._replaced_in_float32, rounded, only_overflow)
        return distance(self._run(run), self._wide)

    def _harms(self, overflows: Mapping[Site, torch.dtype]) -> bool:
        """An infinity may do no harm, as in tanh(x ** 3)."""
        # A cast to the dtype of another tensor is no call at all in a float32 run.
        if not self._wide or not overflows.keys() <= self._wide_run.calls_at.keys():
            return True
        return bool(overflows) and self._cost_of(overflows, only_overflow=True) > _LEAST_HARM

    def _blame_wrong_call(self, wrong: Sequence[Record]) -> None:
        found, sites = self._found, _sites(wrong)
        found.verdict, found.culprit, found.evidence = "kernel", wrong[0], self._first.evidence
        if math.isnan(drift := distance(self._output, self._wide)):
            why = self._failure or "it gives no floating-point result"
            found.proof = [f"none, as the model could not be compared with a float32 run: {why}"]
            return
        found.distance = drift
        place = sites[0]._replace(turn=0)
        after = self._drift_with_replaced([s for s in sites if s._replace(turn=0) == place])
        found.proof = [
            f"against a float32 run the output is {in_words(drift)}; "
            f"with this call replaced by its reference, {in_words(after)}"
        ]
        if len(sites) > 1:
            after = self._drift_with_replaced(sites)
            found.proof.append(f"with all {len(wrong)} wrong calls replaced, {in_words(after)}")

    def _explain_spoilt(self, overflows: Sequence[Record]) -> None:
        found = self._found
        start = next((r for r in self._records if not math.isfinite(r.range.largest)), None)
        if overflows:
            found.verdict, found.culprit = "precision", overflows[0]
            self._explain_overflow(overflows[0])
            found.proof = ["the output is lost in a float32 run too, so the values must be scaled"]
        else:
            found.doubt = "the output is lost"
            where = f"{start.site.op} ({start.site.file}, line {start.site.line})" if start else ""
            found.notes.append(
                "The output holds NaN or infinity even in float32, and no call is wrong, so look "
                f"at the inputs, the weights and the formula. {where and f'It starts at {where}.'}"
            )

    def _blame_drift(self, drift: float, overflows: Sequence[Record]) -> None:
        found = self._found
        dtypes = {record.site: record.range.dtype for record in overflows}
        if self._harms(dtypes):
            sites = list(dtypes)
            low, high = 0, len(sites)
            while high - low > 1:
                middle = (low + high) // 2
                is_harmed = self._harms({site: dtypes[site] for site in sites[:middle]})
                low, high = (low, middle) if is_harmed else (middle, high)
            first = next(record for record in overflows if record.site == sites[low])
            self._blame_precision(first, [r for r in overflows if r.site in sites[low:]])
            return
        if overflows:
            names = ", ".join(dict.fromkeys(record.site.op for record in overflows))
            found.notes.append(f"Results of {names} overflow, and that does no harm.")
        if (quantised := self._graded(Grade.QUANTISED)) and drift <= MOST_DRIFT:
            found.notes.append(f"With its quantised weights the output is {in_words(drift)}.")
            self._unquantised = _sites(quantised)
            found.distance = drift = self._drift_with_replaced(())
        if drift <= min(self._limit, max(8 * self._unit, _LEAST_HARM)):
            return
        if self._blames_doubtful_call(drift) or drift <= self._limit:
            return
        if self._output and distance(self._run(Rerun(self._first)), self._output) > self._limit / 4:
            found.notes.append(
                "A second run of the model gives another output, so the float32 run says nothing."
            )
        elif self._cost_of(self._narrow) < min(drift / 4, self._limit):
            # A kernel that was not judged may be wrong in one of the two dtypes.
            found.doubt = "the output is further off than the judged calls explain"
        else:
            site = _costliest([*self._narrow], lambda some: self._cost_of(self._dtypes(some)))
            self._blame_precision(next(r for r in self._records if r.site == site), [])

    def _dtypes(self, sites: Sequence[Site]) -> dict[Site, torch.dtype]:
        return {site: self._narrow[site] for site in sites}

    def _blames_doubtful_call(self, drift: float) -> bool:
        found, doubtful = self._found, self._doubtful()
        doubtful = [record for record in doubtful if record.site not in self._unquantised]
        if not doubtful or not self._drift_with_replaced(sites := _sites(doubtful)) < drift / 2:
            return False
        site = _costliest(sites, lambda some: -self._drift_with_replaced(some))
        found.culprit = culprit = next(record for record in doubtful if record.site == site)
        grade = culprit.outcome.grade
        found.verdict = "precision" if grade is Grade.QUANTISED else "kernel"
        found.cause = {
            Grade.QUANTISED: "its weights are the reference's in fewer bits, which is too few",
            Grade.ROUNDS: "it rounds an intermediate to its dtype, and that harms the output",
            Grade.UNJUDGED: "it could not be judged, but its reference gives a far better output",
        }[grade]
        found.evidence = None if culprit.is_module else self._evidence(site, False, False)
        found.proof = [
            f"against a float32 run the output is {in_words(drift)}; with this call replaced by "
            f"its reference, {in_words(self._drift_with_replaced([site]))}"
        ]
        if len(sites) > 1:
            after = in_words(self._drift_with_replaced(sites))
            found.proof.append(f"with all {len(doubtful)} calls of its kind replaced, {after}")
        return True

    def _evidence(self, site: Site, held_to_float32: bool, must_overflow: bool) -> Evidence | None:
        run = GatheringEvidence(self._first, site, held_to_float32, must_overflow)
        self._run(run)
        return run.evidence

    def _explain_overflow(self, culprit: Record) -> None:
        dtype = culprit.range.dtype
        self._found.cause = (
            f"it is right, but its result overflows {dtype_name(dtype)}, which ends at "
            f"{torch.finfo(dtype).max:.5g}"
        )
        if is_16_bit(dtype):
            self._found.evidence = self._evidence(culprit.site, True, True)

    def _blame_precision(self, culprit: Record, overflows: Sequence[Record]) -> None:
        found, site = self._found, culprit.site
        found.verdict, found.culprit = "precision", culprit
        if overflows:
            self._explain_overflow(culprit)
        else:
            dtype = self._narrow[site]
            is_tiny = culprit.range.largest < torch.finfo(dtype).smallest_normal
            loss = "underflows" if is_tiny else "has too few bits in"
            found.cause = f"it is right, but its result {loss} {dtype_name(dtype)}"
            found.evidence = self._evidence(site, True, False)
        if found.distance is None:
            return
        found.proof = [f"against a float32 run the output is {in_words(found.distance)}"]
        if not overflows:
            alone = in_words(self._cost_of(self._dtypes([site])))
            found.proof[0] += f"; with only this result rounded, {alone}"
        self._find_remedy(site, overflows)

    def _find_remedy(self, culprit: Site, overflows: Sequence[Record]) -> None:
        found, drifts = self._found, {}
        roots = outermost(self._first.roots)
        model = next((root for root in roots if culprit.module in root.modules()), None)

        def works(remedy: Remedy) -> bool:
            assert model is not None
            run = LookingForOverflows(self._first, self._unquantised)
            with remedy.applied_to(model):
                drifts[str(remedy)] = drift = distance(self._run(run), self._wide)
            return drift <= self._limit and not self._harms(run.overflows)

        remedy = None
        if model is not None and culprit.module is not None:
            names = named_modules(model)
            ran = [name for module, name in names.items() if module in self._first.entered]
            suspects = [names.get(record.site.module, "") for record in overflows]
            remedy = find_remedy(names[culprit.module], suspects, ran, works)
        if remedy is None:
            found.proof.append("no part of the model was found that is enough to keep in float32")
        else:
            found.remedy = str(remedy)
            found.proof.append(f"with the remedy, {in_words(drifts[found.remedy])}")

"""One diagnosis, from its arguments to its report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from guardbit import _callables, _modules, _native
from guardbit._diagnosis.blame import Blame, Conclusion
from guardbit._diagnosis.interception import Site, aside
from guardbit._diagnosis.judging import Grade, Outcome
from guardbit._diagnosis.ops import Reference, References
from guardbit._diagnosis.outputs import in_words
from guardbit._diagnosis.page import as_page
from guardbit._diagnosis.pairing import Pairing, names_within
from guardbit._diagnosis.records import Range, Record
from guardbit._diagnosis.report import Diagnosis
from guardbit._diagnosis.subject import Subject
from guardbit._diagnosis.watching import Setup, Watch


def _first_run(subject: Subject, setup: Setup) -> tuple[Watch, Blame, Conclusion]:
    """An exception of the model's is passed on, unless a culprit came before it."""
    first = Watch(setup, subject.backward, _modules.module_of(subject.function))
    try:
        output = subject.run(first)
    except _native.UsageError:
        raise
    except Exception as error:
        blame = Blame(subject, first, {})
        if (found := blame.conclude()).culprit is None:
            raise
        found.notes.append(f"The model raised {_callables.describe(error)}.")
        return first, blame, found
    blame = Blame(subject, first, output)
    return first, blame, blame.conclude()


def examine(
    subject: Subject, setup: Setup, reference: Callable[..., Any] | None = None
) -> tuple[Watch, Conclusion]:
    """A `reference` that shares the model's modules must also give its output."""
    try:
        first, blame, found = _first_run(subject, setup)
        if found.culprit or reference is None or not (drift := blame.distance_from(reference)):
            return first, found
        first, _, found = _first_run(
            subject, replace(setup, pairing=setup.pairing.with_all_differing())
        )
    finally:
        setup.progress.clear()
    if found.culprit is None:
        model = next(iter(first.roots))
        site = Site(type(model).__name__, model, *first.caller)
        found.verdict, found.culprit = "kernel", Record(site, Outcome(Grade.WRONG), Range())
        found.cause = "no module is wrong by itself, but the reference computes something else"
        found.proof = [f"against the reference the output is {in_words(drift)}, both in float32"]
    return first, found


def report_on(
    records: Sequence[Record],
    found: Conclusion,
    names: Mapping[nn.Module, str],
    folder: Path,
    wants_page: bool,
) -> Diagnosis:
    """A diagnosis that does not pass always gets a page."""
    diagnosis = Diagnosis(records, found, names)
    if wants_page or not diagnosis.passed:
        folder.mkdir(parents=True, exist_ok=True)
        page = folder / "diagnosis.html"
        page.write_text(as_page(diagnosis, records, names, found.culprit), "utf-8")
        diagnosis.page = page
    return diagnosis


def diagnose(
    model: Callable[..., Any],
    inputs: object,
    reference: Callable[..., Any] | None,
    references: Mapping[Any, Reference],
    backward: bool,
    folder: Path,
    wants_page: bool,
) -> Diagnosis:
    """See `guardbit.diagnose`."""
    for name, function in (
        ("model", model),
        ("reference", model if reference is None else reference),
    ):
        if not callable(function):
            raise _native.UsageError(f"`{name}` is a {type(function).__name__}, not a callable")
    # A method is paired by its module, and a compiled module keeps its wrapper.
    ours, theirs = (getattr(each, "__self__", each) for each in (model, reference))
    if isinstance(ours, nn.Module) and isinstance(theirs, nn.Module):
        setup = Setup(References(references), folder, aside(lambda: Pairing.of(ours, theirs)))
    else:
        setup = Setup(References(references), folder, whole_reference=reference)
    args, kwargs = Subject.arguments(inputs)
    subject = Subject(model, args, kwargs, backward, setup.whole_reference is not None)
    counterpart = None if subject.is_judged_whole else reference
    if counterpart is theirs and counterpart is not None and model is not ours:
        counterpart = getattr(theirs, model.__name__)
    first, found = examine(subject, setup, counterpart)
    return report_on(first.records, found, names_within(first.roots), folder, wants_page)

"""One diagnosis, from its arguments to its report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from guardbit import _callables, _modules, _native
from guardbit._diagnosis.blame import Blame, Conclusion
from guardbit._diagnosis.interception import aside
from guardbit._diagnosis.ops import Reference, References
from guardbit._diagnosis.page import as_page
from guardbit._diagnosis.pairing import Pairing, names_within
from guardbit._diagnosis.records import Record
from guardbit._diagnosis.report import Diagnosis
from guardbit._diagnosis.subject import Subject
from guardbit._diagnosis.watching import Setup, Watch


def examine(subject: Subject, setup: Setup) -> tuple[Watch, Conclusion]:
    """An exception of the model's is passed on, unless a culprit came before it."""
    first = Watch(setup, subject.backward, _modules.module_of(subject.function))
    try:
        try:
            output = subject.run(first)
        except _native.UsageError:
            raise
        except Exception as error:
            found = Blame(subject, first, {}).conclude()
            if found.culprit is None:
                raise
            found.notes.append(f"The model raised {_callables.describe(error)}.")
            return first, found
        return first, Blame(subject, first, output).conclude()
    finally:
        setup.progress.clear()


def report_on(
    records: Sequence[Record],
    found: Conclusion,
    roots: Iterable[nn.Module],
    folder: Path,
    wants_page: bool,
) -> Diagnosis:
    """A diagnosis that does not pass always gets a page."""
    names = names_within(roots)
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
    for name, function in (("model", model), ("reference", reference or model)):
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
    first, found = examine(subject, setup)
    return report_on(first.records, found, first.roots, folder, wants_page)

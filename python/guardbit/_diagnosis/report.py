"""The result of `diagnose`."""

import collections
import linecache
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from guardbit._diagnosis.blame import Conclusion
from guardbit._diagnosis.judging import Grade
from guardbit._diagnosis.outputs import in_words
from guardbit._diagnosis.records import Record
from guardbit._report import VerificationError

_LABEL = 12
_MOST_LISTED = 6


@dataclass(frozen=True)
class Culprit:
    """The call that is to blame."""

    op: str
    """Such as "aten::mm". If a module was judged as a whole, its class."""
    module: str
    """Its qualified name. That of the model itself is empty, as is that of no module."""
    file: str
    line: int
    backward: bool
    """Whether it is part of the backward pass. The place is then that of its forward op."""
    cause: str | None
    bundle: Path | None
    """The call, or a sample of it, as a file for `repro`."""


def counted(count: int, noun: str) -> str:
    """Such as "2 calls"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Without the characters that a terminal would act on."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def _tally(records: Sequence[Record]) -> str:
    counts = collections.Counter(record.site.op for record in records).most_common()
    listed = [f"{op} ({count})" for op, count in counts[:_MOST_LISTED]]
    return ", ".join(listed + ["..."] * (len(counts) > _MOST_LISTED))


def _paragraph(label: str, text: str) -> str:
    indent = " " * _LABEL
    # A command or a path must stay whole, so that it can be copied.
    width = 100 if label not in ("repro", "remedy", "source") else 1 << 20
    lines = (
        textwrap.fill(line, width - _LABEL, break_long_words=False) for line in text.split("\n")
    )
    return f"  {label:{_LABEL - 2}}" + textwrap.indent("\n".join(lines), indent).lstrip()


class Diagnosis:
    """True if it passed. As text, it reads as the command's output does."""

    def __init__(
        self, records: Sequence[Record], found: Conclusion, names: Mapping[nn.Module, str]
    ) -> None:
        self._records, self._found, self._names = records, found, names
        left = self._graded(Grade.UNJUDGED)
        self.verdict: str = found.verdict
        """One of "kernel", "precision" and "clean"."""
        self.culprit: Culprit | None = self._culprit()
        self.calls: int = len(records)
        """How many calls computed or moved floating-point numbers."""
        self.unjudged: dict[str, int] = dict(collections.Counter(r.site.op for r in left))
        """How many of those have no verdict, for each op."""
        self.judged: int = self.calls - len(left)
        self.remedy: str | None = found.remedy
        """For "precision": a line of Python that was tried, and after which the output is sound."""
        self.distance: float | None = found.distance
        """The output's relative error against a float32 run, if one was made."""
        self.passed: bool = self.verdict == "clean" and self.judged > 0 and not found.doubt
        self.page: Path | None = None

    def raise_if_failed(self) -> None:
        """Raises a VerificationError, with the report as its message, unless it passed."""
        __tracebackhide__ = True
        if not self.passed:
            raise VerificationError(str(self))

    def _graded(self, grade: Grade) -> list[Record]:
        return [record for record in self._records if record.outcome.grade is grade]

    def _culprit(self) -> Culprit | None:
        found = self._found
        if found.culprit is None:
            return None
        site, report = found.culprit.site, found.evidence.report if found.evidence else None
        cause = (
            found.cause
            or found.culprit.outcome.reason
            or (report.cause if report is not None else None)
        )
        if cause is None and report is not None and report.looser_contract:
            points = ", ".join(report.looser_contract.get("may_round", ())) or "more"
            cause = f"it would pass if it were allowed to round {points}"
        bundle = report.bundle if report is not None else None
        name = self._names.get(site.module, "")
        return Culprit(site.op, name, site.file, site.line, site.is_backward, cause, bundle)

    def headline(self) -> str:
        """The verdict, and whom it blames."""
        if culprit := self.culprit:
            within = f" in {culprit.module}" if culprit.module else ""
            return f"{culprit.op}{within}{', in the backward pass' * culprit.backward}"
        if doubt := self._found.doubt or ("no call could be judged" if self.judged == 0 else ""):
            return f"but {doubt}, so it has not passed"
        return "every judged call is right"

    def details(self) -> list[tuple[str, str]]:
        """What is known of the culprit, by labels."""
        found, culprit = self._found, self.culprit
        if culprit is None:
            return []
        code = linecache.getline(culprit.file, culprit.line).strip()
        lines = [("source", f"{culprit.file}, line {culprit.line}\n{code:.200}".strip())]
        lines = lines if culprit.file else []
        if evidence := found.evidence:
            sample = "in a sample of the call, " * evidence.is_of_sample
            held = "held to float32, " * (self.verdict == "precision")
            findings = [each for result in evidence.report.results for each in result["findings"]]
            for finding in sorted(findings, key=lambda f: f["check"] != "range")[:1]:
                lines.append((finding["check"], f"{held}{sample}{finding['message']}"))
        lines += [("cause", culprit.cause)] if culprit.cause else []
        if len(wrong := self._graded(Grade.WRONG)) > 1:
            lines.append(("others", f"{counted(len(wrong), 'call')} are wrong: {_tally(wrong)}"))
        lines += [("proof", "; ".join(found.proof))] if found.proof else []
        lines += [("remedy", found.remedy)] if found.remedy else []
        if culprit.bundle:
            lines.append(("repro", shlex.join(["guardbit", "repro", str(culprit.bundle)])))
        return lines

    def remarks(self) -> list[str]:
        """What was judged and what was not, in sentences."""
        found, lines = self._found, list(self._found.notes)
        if self.culprit is None and found.distance is not None and found.limit is not None:
            lines.append(
                f"Against a float32 run the output is {in_words(found.distance)}; "
                f"up to {in_words(found.limit).removesuffix(' off')} is put down to rounding."
            )
        if rounding := self._graded(Grade.ROUNDS):
            lines.append(f"These round an intermediate to their dtype: {_tally(rounding)}.")
        if quantised := self._graded(Grade.QUANTISED):
            lines.append(f"These are right for their quantised weights: {_tally(quantised)}.")
        reasons = collections.defaultdict(list)
        for record in self._graded(Grade.UNJUDGED):
            reasons[record.outcome.reason].append(record)
        for reason, records in reasons.items():
            share = f"{100 * len(records) / self.calls:.2g}".replace("1e+02", "100")
            lines.append(f"Not judged, {share}% of the calls: {_tally(records)}: {reason}.")
        sampled = sum(record.outcome.is_sampled for record in self._records)
        by_sample = f", {sampled} of them on a sample" if sampled else ""
        return [*lines, f"Judged {self.judged} of {counted(self.calls, 'call')}{by_sample}."]

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [f"{self.verdict.upper()}  {self.headline()}"]
        lines += [_paragraph(*detail) for detail in self.details()]
        lines += [textwrap.fill(line, 100, break_long_words=False) for line in self.remarks()]
        return printable("\n".join(lines + [f"The page is {self.page}"] * bool(self.page)))

    def __repr__(self) -> str:
        return f"<guardbit.Diagnosis: {self}>"

"""The verdict of `verify`, `judge` or `repro`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guardbit import _native


class VerificationError(AssertionError):
    """A kernel failed a check or differs from its baseline, or guardbit could not tell."""


@dataclass(frozen=True)
class Finding:
    """One check that failed in one case."""

    check: str
    message: str
    case: str


class Report:
    """True if it passed. As text, it reads as the command's output does."""

    def __init__(self, document: str) -> None:
        self._document = document
        contents = json.loads(document)
        self._text: str = contents["text"].rstrip()
        self._problems: list[dict[str, str]] = contents["problems"]
        self.verdict: str = contents["verdict"]
        """One of "passed", "wrong", "changed" (from a baseline) and "inconclusive"."""
        self.passed: bool = self.verdict == "passed"
        self.looser_contract: dict[str, Any] | None = contents["looser_contract"]
        """A value for `contract` under which all the cases that failed were run, and passed."""
        self.results: list[dict[str, Any]] = contents["results"]
        """One for each case, as in results.json. A drawn case is here only if it failed."""
        self.searches: list[dict[str, Any]] = contents["searches"]
        """What the sweep and any search covered, as in results.json."""

    @property
    def findings(self) -> list[Finding]:
        """Why it did not pass."""
        return [
            Finding(finding["check"], finding["message"], result["id"])
            for result in self.results
            if result["status"] != "known_failure"
            for finding in result["findings"]
        ] + [Finding(problem["check"], problem["message"], "") for problem in self._problems]

    @property
    def judged(self) -> int:
        """How many output elements were judged, in all cases."""
        return sum(result["judged"] or 0 for result in self.results)

    @property
    def bundle(self) -> Path | None:
        """The first failure, shrunk, as a file for `repro`."""
        return next((Path(r["bundle"]) for r in self.results if r["bundle"]), None)

    @property
    def cause(self) -> str | None:
        """The first explanation that fits the wrong values of a case."""
        causes = (result["cause"] for result in self.results if result["cause"])
        return next((str(c["message"]) for c in causes if c["kind"] != "unknown"), None)

    @property
    def undecided(self) -> int:
        """How many output elements, in all cases, hang on a decision that rounding could turn."""
        return sum(result["undecided"] for result in self.results)

    def raise_if_failed(self) -> None:
        """Raises a VerificationError, with the report as its message, unless it passed."""
        __tracebackhide__ = True
        if not self.passed:
            raise VerificationError(self._text)

    def accept(self) -> str:
        """Stores the results as baselines, and says what changed. A failed check is refused."""
        return _native.accept(self._document)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<guardbit.Report: {self._text}>"

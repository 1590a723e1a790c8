"""The verdict of `verify`, `judge` or `repro`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guardbit import _native


class VerificationError(AssertionError):
    """A kernel failed a check, or differs from its baseline."""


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
        self.passed: bool = contents["passed"]
        self.results: list[dict[str, Any]] = contents["results"]
        """One for each case, as in results.json."""

    @property
    def findings(self) -> list[Finding]:
        """Why it did not pass."""
        return [
            Finding(finding["check"], finding["message"], result["id"])
            for result in self.results
            if result["status"] != "known_failure"
            for finding in result["findings"]
        ]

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

    @property
    def looser_contract(self) -> dict[str, Any] | None:
        """A value for `contract` under which all the cases that failed would pass."""
        fits = [result["fits"] for result in self.results if result["status"] == "wrong"]
        if not fits or None in fits:
            return None
        merged: dict[str, Any] = {key: value for each in fits for key, value in each.items()}
        if "may_round" in merged:
            merged["may_round"] = sorted({p for each in fits for p in each.get("may_round", [])})
        if any(each.get("accumulator") == "bfloat16" for each in fits):
            merged["accumulator"] = "bfloat16"
        return merged

    def raise_if_failed(self) -> None:
        """Raises a VerificationError, with the report as its message, unless it passed."""
        __tracebackhide__ = True
        if not self.passed:
            raise VerificationError(self._text)

    def accept(self) -> str:
        """Stores the results as baselines, and says what changed. A wrong result is refused."""
        return _native.accept(self._document)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<guardbit.Report: {self._text}>"

"""The pytest plugin. It lies outside the package, so that only tests that use it import torch."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from guardbit import Report


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("guardbit")
    group.addoption(
        "--guardbit-accept", action="store_true", help="store right results as the baselines"
    )
    group.addoption(
        "--guardbit-require-baseline", action="store_true", help="fail cases that have no baseline"
    )


def _file_name(name: str) -> str:
    """A parameter's id can be any text; a hash keeps apart those that read the same without it."""
    plain = re.sub(r"[^a-z0-9_.]+", "-", name.lower())[:80].strip("-.")
    return plain if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


class Baseline:
    """`verify` and `judge`, compared with the test's own baselines. Both raise if they fail."""

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._request = request
        self._calls = 0

    def verify(self, kernel: Any, **arguments: Any) -> Report:
        """Takes the arguments of `guardbit.verify`."""
        __tracebackhide__ = True
        import guardbit

        return self._run(guardbit.verify, kernel, arguments)

    def judge(self, output: Any, **arguments: Any) -> Report:
        """Takes the arguments of `guardbit.judge`."""
        __tracebackhide__ = True
        import guardbit

        return self._run(guardbit.judge, output, arguments)

    def _next_folder(self) -> Path:
        self._calls += 1
        file = Path(self._request.path)
        test = _file_name(self._request.node.nodeid.partition("::")[2].replace("::", "."))
        folder = file.parent / "baselines" / file.stem / test
        return folder if self._calls == 1 else folder / f"call-{self._calls}"

    def _run(self, run: Callable[..., Report], subject: Any, arguments: dict[str, Any]) -> Report:
        __tracebackhide__ = True
        config = self._request.config
        report = run(subject, baselines=self._next_folder(), **arguments)
        statuses = {result["status"] for result in report.results}
        can_accept = statuses - {"skipped"} and not statuses & {"wrong", "unexpected_pass"}
        if config.getoption("guardbit_accept") and can_accept:
            self._request.node.user_properties.append(("guardbit_accepted", report.accept()))
            return report
        if not report.passed:
            hint = "\nIf that is intended, run again with --guardbit-accept." if can_accept else ""
            from guardbit import VerificationError

            raise VerificationError(f"{report}{hint}")
        if "new" in statuses:
            problem = "some cases have no baseline; --guardbit-accept stores one"
            if config.getoption("guardbit_require_baseline"):
                pytest.fail(problem)
            self._request.node.warn(pytest.PytestWarning(problem))
        return report


@pytest.fixture
def guardbit_baseline(request: pytest.FixtureRequest) -> Baseline:
    """Verifies kernels against baselines in baselines/MODULE/TEST/, beside the test's file."""
    return Baseline(request)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """Shows what was accepted, for review."""
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for name, changes in getattr(report, "user_properties", []):
            if name == "guardbit_accepted":
                terminalreporter.write_line(changes.rstrip())

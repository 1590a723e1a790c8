"""The pytest plugin. It lies outside the package, so that only tests that use it import torch."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from guardbit import Report

terminal: int | None = None
"""A copy of standard error that pytest does not capture."""

_CALLS = pytest.StashKey[int]()
_FOLDERS = pytest.StashKey[set[Path]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("guardbit")
    group.addoption(
        "--guardbit-accept", action="store_true", help="store right results as the baselines"
    )
    group.addoption(
        "--guardbit-require-baseline",
        action="store_true",
        help="fail cases that have no baseline, even in a test that has none",
    )
    group.addoption(
        "--guardbit-allow-new",
        action="store_true",
        help="pass cases that have no baseline, even in a test that has some",
    )


def pytest_configure(config: pytest.Config) -> None:
    global terminal
    terminal = terminal or os.dup(2)
    config.stash[_FOLDERS] = set()


def _file_name(name: str) -> str:
    """A parameter's id can be any text; a hash keeps apart those that read the same without it."""
    plain = re.sub(r"[^a-z0-9_.]+", "-", name.lower())[:80].strip("-.")
    return plain if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _module_folder(file: Path) -> Path:
    return file.parent / "baselines" / file.stem


def _test_folder(item: pytest.Item) -> Path:
    return _module_folder(item.path) / _file_name(item.nodeid.partition("::")[2].replace("::", "."))


def _is_here(device_type: str) -> bool:
    """A test that needs another machine's GPU is not missed on this one."""
    if not re.fullmatch(r"mps|cuda-.*", device_type):
        return device_type in ("cpu", "sim")
    import guardbit

    try:
        return guardbit._native.device_type(device_type.partition("-")[0]) == device_type
    except guardbit.UsageError:
        return False


def _baselines_in(folder: Path, calls_made: int = 0) -> list[Path]:
    """A test's files for this machine's devices, of the calls after the first `calls_made`."""
    calls = [call for call in folder.glob("call-*") if call.name[5:].isdecimal()]
    unmade = [call for call in calls if int(call.name[5:]) > calls_made]
    return [
        file
        for call in ([] if calls_made else [folder]) + unmade
        for file in sorted(call.glob("*/[!.]*.json"))
        if b'"fingerprints"' in file.read_bytes() and _is_here(file.parent.name)
    ]


def _settle_unreached(item: pytest.Item, files: list[Path], reason: str) -> str | None:
    """Drops baselines that nothing reached if that is asked for, and else says why they fail."""
    names = [os.path.relpath(file) for file in files]
    if not item.config.getoption("guardbit_accept"):
        advice = "If that is intended, --guardbit-accept drops them."
        return "\n".join([f"No call reached these baselines, since {reason}:", *names, advice])
    for file in files:
        file.unlink(missing_ok=True)
    item.user_properties.append(("guardbit_accepted", "\n".join(f"remove  {n}" for n in names)))
    return None


class UnreachedBaselines(pytest.Item):  # type: ignore[misc]
    """Stands in for a test that has baselines and is gone."""

    files: list[Path]

    def runtest(self) -> None:
        if problem := _settle_unreached(self, self.files, "their test was not collected"):
            pytest.fail(problem, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> None:
    """Notes the folders of test files that have been deleted, as pytest walks past them."""
    for folder in file_path.parents[2:4] if file_path.suffix == ".json" else []:
        module = folder.parent.parent / f"{folder.name}.py"
        is_a_test = any(map(module.match, parent.config.getini("python_files")))
        if folder.parent.name == "baselines" and is_a_test and not module.exists():
            parent.config.stash[_FOLDERS].add(folder)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, None]:
    """Notes the folders of the files whose tests were all asked for."""
    report = (yield).get_result()
    config = collector.config
    if not isinstance(collector, pytest.Module) or config.getoption("lf", False):
        return
    named = (config.invocation_params.dir / a.partition("::")[0] for a in config.args if "::" in a)
    if report.failed:
        config.stash[_FOLDERS].discard(_module_folder(collector.path))
    elif all(path.is_file() and not path.samefile(collector.path) for path in named):
        config.stash[_FOLDERS].add(_module_folder(collector.path))


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> Generator[None, None, None]:
    """Before anything is deselected, adds an item for each folder that no test has."""
    stored = {test for module in config.stash[_FOLDERS] for test in module.glob("*")}
    for folder in sorted(stored - {_test_folder(item) for item in items if stored}):
        if files := _baselines_in(folder):
            name = f"{folder.parent.name}.{folder.name}"
            item = UnreachedBaselines.from_parent(session, name=name, nodeid=f"baselines::{name}")
            item.files = files
            items.append(item)
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """Fails a test that was skipped, or that made fewer calls than it has baselines for."""
    report = (yield).get_result()
    has_passed = report.passed and report.when == "call"
    if not (report.skipped or has_passed) or not (folder := _test_folder(item)).is_dir():
        return
    if files := _baselines_in(folder, item.stash.get(_CALLS, 0)):
        reason = (
            "their test was skipped" if report.skipped else "their test no longer makes that call"
        )
        if problem := _settle_unreached(item, files, reason):
            report.outcome, report.longrepr = "failed", problem
        report.user_properties = list(item.user_properties)


class Baseline:
    """`verify` and `judge`, compared with the test's own baselines. Both raise if they fail."""

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._request = request
        request.node.stash[_CALLS] = 0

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
        item = self._request.node
        calls = item.stash[_CALLS] = item.stash.get(_CALLS, 0) + 1
        return _test_folder(item) if calls == 1 else _test_folder(item) / f"call-{calls}"

    def _run(self, run: Callable[..., Report], subject: Any, arguments: dict[str, Any]) -> Report:
        __tracebackhide__ = True
        from guardbit import VerificationError
        from guardbit._api import OwnFolder

        config = self._request.config
        arguments.setdefault("allow_new", config.getoption("guardbit_allow_new"))
        report = run(subject, baselines=OwnFolder(self._next_folder()), **arguments)
        statuses = {result["status"] for result in report.results}
        refused = {"wrong", "unexpected_pass", "inconclusive"}
        can_accept = statuses - {"skipped"} and not statuses & refused
        if config.getoption("guardbit_accept") and can_accept:
            self._request.node.user_properties.append(("guardbit_accepted", report.accept()))
            return report
        if not report.passed:
            hint = "\nIf that is intended, run again with --guardbit-accept." if can_accept else ""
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
    outcomes = ("passed", "failed", "skipped")
    for report in (each for outcome in outcomes for each in terminalreporter.getreports(outcome)):
        for name, changes in getattr(report, "user_properties", []):
            if name == "guardbit_accepted":
                terminalreporter.write_line(changes.rstrip())

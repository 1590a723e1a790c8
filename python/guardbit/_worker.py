"""The worker that `guardbit run --load FILE.py` starts."""

import argparse
import ast
import functools
import importlib.machinery
import importlib.util
import json
import os
import sys
import warnings
from pathlib import Path
from types import ModuleType

from guardbit import _callables, _listening, _native, _sim, _tasks
from guardbit._declared import DECLARATIONS

_offered: dict[str, object] = {}


def load(file: str) -> None:
    """Runs a file as a module, and offers each of its public callables as a kernel."""
    path = Path(file).absolute()
    # Under a name that is taken, such as `operator`, it would replace that module.
    name = path.stem if path.stem not in sys.modules else f"guardbit_loaded_{path.stem}"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    DECLARATIONS.clear()
    try:
        with (
            warnings.catch_warnings()
        ):  # A filter that it sets must not hide its kernels' warnings.
            loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise RuntimeError(f"cannot load {file}: {_callables.describe(error)}") from None
    if task := os.environ.get("GUARDBIT_TASK"):
        _answer(task, module)
        return
    for declaration in DECLARATIONS:
        if _offered.setdefault(declaration.name, declaration) is not declaration:
            raise RuntimeError(f"cannot load {file}: two kernels are named {declaration.name}")
        declaration.register()
    used = [id(part) for each in DECLARATIONS for part in (each.kernel, *each.arguments.values())]
    borrowed = _imported_from_torch(path)
    for attribute, value in vars(module).items():
        if _callables.is_custom_op_named(value, attribute) or id(value) in used:
            continue  # The dispatcher or a declaration offers it already.
        is_function = callable(value) and not isinstance(value, type)
        if not is_function or attribute.startswith("_") or borrowed.get(attribute) is value:
            continue
        if _offered.setdefault(attribute, value) is not value:
            raise RuntimeError(f"cannot load {file}: an earlier file defines {attribute} too")
        _native.register_kernel(attribute, functools.partial(_callables.adapt, value, {}, None))


def _answer(task: str, answer: ModuleType) -> None:
    most = os.environ.get("GUARDBIT_REDUCE")
    try:
        _tasks.read_task(Path(task), answer, int(most) if most else None).register()
    except (Exception, SystemExit) as error:
        raise RuntimeError(f"cannot set up {task}: {_callables.describe(error)}") from None


def _imported_from_torch(path: Path) -> dict[str, object]:
    """`from torch.nn.functional import linear` must not pass for the file's own kernel."""
    borrowed: dict[str, object] = {}
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "torch":
            names = getattr(sys.modules.get(node.module or ""), "__dict__", {})
            for alias in node.names:
                one = {alias.asname or alias.name: names.get(alias.name)}
                borrowed |= names if alias.name == "*" else one
    return borrowed


def _name_code_as_it_runs() -> None:
    """Tells the command of each Python file, so that `--resume` notices when one has changed."""
    answers = os.dup(1)  # Later, standard output is the kernels'.
    worker = os.getpid()
    named: set[str] = set()

    def name(file: str) -> None:
        if file not in named and os.getpid() == worker and os.path.isfile(file):
            named.add(file)
            os.write(answers, json.dumps({"code": [os.path.abspath(file)]}).encode() + b"\n")

    def hook(event: str, arguments: tuple[object, ...]) -> None:
        if event == "exec":
            name(getattr(arguments[0], "co_filename", ""))

    for own in Path(__file__).parent.glob("*.py"):
        name(str(own))
    sys.addaudithook(hook)


def main() -> int:
    """Answers the command's requests."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", required=True)
    parser.add_argument("--load", action="append", default=[])
    arguments = parser.parse_args()
    _name_code_as_it_runs()
    _sim.prepare(arguments.device)
    with _listening.listening():
        return _native.serve(arguments.device, arguments.load, load)


if __name__ == "__main__":
    sys.exit(main())

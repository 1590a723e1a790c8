"""The worker that `guardbit run --load FILE.py` starts."""

import argparse
import functools
import importlib.machinery
import importlib.util
import sys
import warnings
from pathlib import Path

from guardbit import _callables, _native, _sim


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
    try:
        with (
            warnings.catch_warnings()
        ):  # A filter that it sets must not hide its kernels' warnings.
            loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise RuntimeError(f"cannot load {file}: {_callables.describe(error)}") from None
    for attribute, value in vars(module).items():
        if callable(value) and not attribute.startswith("_") and not isinstance(value, type):
            _native.register_kernel(attribute, functools.partial(_callables.adapt, value, {}))


def main() -> int:
    """Answers the command's requests."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", required=True)
    parser.add_argument("--load", action="append", default=[])
    arguments = parser.parse_args()
    _sim.prepare(arguments.device)
    with _callables.counting_warnings():
        return _native.serve(arguments.device, arguments.load, load)


if __name__ == "__main__":
    sys.exit(main())

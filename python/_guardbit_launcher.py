"""The `guardbit` command. It lies outside the package, which would import torch."""

import importlib.metadata
import importlib.util
import os
import re
import signal
import sys
from pathlib import Path

import _guardbit_build
from _guardbit_build import LIBRARY_FOLDER, TORCH_VERSION

LIBRARIES = Path(_guardbit_build.__file__).parent / LIBRARY_FOLDER


def mismatch(installed: str) -> str | None:
    """Why this build cannot run with that version of torch, if it cannot."""
    if re.findall(r"\d+", installed)[:3] == TORCH_VERSION.split("."):
        return None
    return (
        f"this guardbit was built for torch {TORCH_VERSION}, but torch {installed} is installed. "
        f"Install torch=={TORCH_VERSION}, or build guardbit again with "
        "`pip install --no-build-isolation --no-cache-dir --force-reinstall --no-deps`."
    )


def _join(*paths: Path | str | None) -> str:
    return os.pathsep.join(str(path) for path in paths if path)


def main() -> None:
    """Becomes the C++ program, with LibTorch on its library path."""
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        print(f"guardbit: torch {TORCH_VERSION} is not installed", file=sys.stderr)
        sys.exit(2)
    if problem := mismatch(importlib.metadata.version("torch")):
        print(f"guardbit: {problem}", file=sys.stderr)
        sys.exit(2)
    variable = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
    os.environ[variable] = _join(Path(torch.origin).parent / "lib", os.environ.get(variable))
    # A conda Python has a libstdc++ of its own, which what its compiler builds will need.
    runtime = Path(sys.base_prefix, "lib", "libstdc++.so.6")
    if runtime.exists():
        # Last, since a sanitizer's runtime must load first.
        os.environ["LD_PRELOAD"] = _join(os.environ.get("LD_PRELOAD"), runtime)
    os.environ["GUARDBIT_PYTHON"] = sys.executable
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited.
    os.execv(LIBRARIES / "guardbit", ["guardbit", *sys.argv[1:]])

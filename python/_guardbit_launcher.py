"""The `guardbit` command. It lies outside the package, which would import torch."""

import importlib.metadata
import importlib.util
import os
import sys
from pathlib import Path

from _guardbit_build import LIBRARY_FOLDER, TORCH_VERSION

LIBRARIES = Path(__file__).parent / LIBRARY_FOLDER


def mismatch(installed: str) -> str | None:
    """Why this build cannot run with that version of torch, if it cannot."""
    if installed.partition("+")[0] == TORCH_VERSION:
        return None
    return (
        f"this guardbit was built for torch {TORCH_VERSION}, but torch {installed} is installed. "
        f"Install torch=={TORCH_VERSION}, or build guardbit again with "
        "`pip install --no-build-isolation --no-cache-dir --force-reinstall --no-deps`."
    )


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
    folders = [str(Path(torch.origin).parent / "lib"), os.environ.get(variable)]
    os.environ[variable] = os.pathsep.join(filter(None, folders))
    os.environ["GUARDBIT_PYTHON"] = sys.executable
    os.execv(LIBRARIES / "guardbit", ["guardbit", *sys.argv[1:]])

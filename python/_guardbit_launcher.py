"""The `guardbit` command. It lies outside the package, which would import torch."""

import importlib.util
import os
import runpy
import signal
import sys
from collections.abc import Mapping
from pathlib import Path

import _guardbit_build
from _guardbit_build import CUDA_MAJOR_VERSION, LIBRARY_FOLDER, TORCH_COMMIT, TORCH_VERSION

LIBRARIES = Path(_guardbit_build.__file__).parent / LIBRARY_FOLDER


def fit_of(version: Mapping[str, object]) -> tuple[str | None, bool]:
    """Why the LibTorch part cannot load beside a torch, and whether its CUDA libraries can.

    `version` has the contents of `torch.version`. A nightly or a vendor's build may have a
    release's number, but not its commit.
    """
    installed = str(version["__version__"])
    is_same = (
        installed.partition("+")[0] == TORCH_VERSION and version["git_version"] == TORCH_COMMIT
    )
    if problem := os.environ.get("GUARDBIT_WITHOUT_LIBTORCH"):
        return problem, False
    if not is_same:
        built = f"were built for torch {TORCH_VERSION}" if TORCH_VERSION else "were not built"
        return (
            f"the five kernels, sim and the allocator probes {built}, and this is torch "
            f"{installed}; to build them for a torch from 2.11 on, run `pip install --no-cache-dir "
            "--force-reinstall --no-deps` on guardbit's source"
        ), False
    # The same torch also comes for the CPU alone, for other versions of CUDA, and for ROCm.
    return None, str(version.get("cuda")).partition(".")[0] == CUDA_MAJOR_VERSION


def _join(*paths: Path | str | None) -> str:
    return os.pathsep.join(str(path) for path in paths if path)


def main() -> None:
    """Becomes the C++ program, with LibTorch on its library path."""
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        print("guardbit: torch is not installed", file=sys.stderr)
        sys.exit(2)
    folder = Path(torch.origin).parent
    problem, has_cuda = fit_of(runpy.run_path(str(folder / "version.py")))
    if problem:
        os.environ["GUARDBIT_WITHOUT_LIBTORCH"] = problem
    if not has_cuda:
        os.environ["GUARDBIT_WITHOUT_CUDA"] = "1"
    variable = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
    os.environ[variable] = _join(folder / "lib", os.environ.get(variable))
    # A conda Python has a libstdc++ of its own, which what its compiler builds will need.
    runtime = Path(sys.base_prefix, "lib", "libstdc++.so.6")
    if runtime.exists():
        # Last, since a sanitizer's runtime must load first.
        os.environ["LD_PRELOAD"] = _join(os.environ.get("LD_PRELOAD"), runtime)
    os.environ["GUARDBIT_PYTHON"] = sys.executable
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited.
    os.execv(LIBRARIES / "guardbit", ["guardbit", *sys.argv[1:]])

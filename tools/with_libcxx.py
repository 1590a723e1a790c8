"""Checks that a build's C++ files compile as on macOS: with Clang, libc++ and its int64_t."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tidy import ROOT, host_commands

PREFIX = Path(sys.prefix)


def write_integer_headers(folder: Path) -> None:
    """They hide glibc's, in which int64_t is long. On macOS it is long long, and size_t is not."""
    (folder / "bits").mkdir()
    for file, sign, prefix in (("intn", "signed", ""), ("uintn", "unsigned", "u")):
        types = {8: "char", 16: "short", 32: "int", 64: "long long"}
        lines = [f"typedef {sign} {name} {prefix}int{bits}_t;\n" for bits, name in types.items()]
        (folder / f"bits/stdint-{file}.h").write_text("".join(lines))


def write_torch_headers(folder: Path) -> None:
    """Two of LibTorch's headers ask the platform what int64_t is."""
    (folder / "c10/core").mkdir(parents=True)
    for name in ("c10/core/Scalar.h", "c10/core/SymInt.h"):
        text = next(ROOT.glob(f".deps/lib/python3*/site-packages/torch/include/{name}")).read_text()
        (folder / name).write_text(
            text.replace("__linux__", "NEVER").replace("__APPLE__", "__linux__")
        )


def compiles(entry: dict[str, str], headers: str) -> bool:
    words = shlex.split(entry["command"])
    flags = words[1 : words.index("-o")]
    command = [
        *(f"{PREFIX}/bin/clang", "--driver-mode=g++", "-fsyntax-only", "-nostdinc++"),
        *(f"-isystem{folder}" for folder in (PREFIX / "include/c++/v1", headers)),
        *flags,
        *(f"-isystem{ROOT}/.deps/include", entry["file"]),
    ]
    return subprocess.call(command, cwd=entry["directory"]) == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--only", default="", help="only files whose path holds this text")
    args = parser.parse_args()

    entries = [entry for entry in host_commands(args.build) if args.only in entry["file"]]
    entries = [entry for entry in entries if "older_runtime" not in entry["file"]]  # For GCC only.
    with tempfile.TemporaryDirectory() as headers, ThreadPoolExecutor(args.jobs) as pool:
        write_integer_headers(Path(headers))
        write_torch_headers(Path(headers))
        passed = list(pool.map(lambda entry: compiles(entry, headers), entries))
    print(f"Clang and libc++: {sum(passed)} of {len(passed)} files compile")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())

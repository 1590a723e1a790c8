"""Runs clang-tidy once on each of the project's C++ files that a build compiles."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLANG_TIDY = Path(sys.executable).with_name("clang-tidy")


def host_commands(build: Path) -> list[dict[str, str]]:
    """One compile command for each file. nvcc's are left out: the emulator compiles those too."""
    commands: dict[str, dict[str, str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if Path(shlex.split(entry["command"])[0]).name != "nvcc" and "mutants" not in entry["file"]:
            commands.setdefault(entry["file"], entry)
    return list(commands.values())


def tidy(database: str, file: str) -> bool:
    # The conda compiler searches its environment's headers without being told to.
    headers = f"--extra-arg=-isystem{ROOT}/.deps/include"
    command = [
        str(CLANG_TIDY),
        "--quiet",
        headers,
        f"--config-file={ROOT}/.clang-tidy",
        "-p",
        database,
        file,
    ]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        print(run.stdout, run.stderr, flush=True)
    return run.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--only", default="", help="only files whose path holds this text")
    args = parser.parse_args()

    commands = host_commands(args.build)
    files = [entry["file"] for entry in commands if args.only in entry["file"]]
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(args.jobs) as pool:
        Path(database, "compile_commands.json").write_text(json.dumps(commands))
        clean = list(pool.map(lambda file: tidy(database, file), files))
    print(f"clang-tidy: {sum(clean)} of {len(clean)} files are clean")
    return 0 if clean and all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())

import json
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
GGML = ROOT / ".deps-ggml"

os.environ["VK_DRIVER_FILES"] = str(next(GGML.glob("share/vulkan/icd.d/lvp_icd.*.json")))
os.environ["GGML_VK_VISIBLE_DEVICES"] = "0"


def command_in(folder):
    def guardbit(*arguments, **env):
        run = subprocess.run(
            [BUILD / "guardbit", *map(str, arguments)],
            cwd=folder,
            env=os.environ | {name: str(value) for name, value in env.items()},
            capture_output=True,
            text=True,
            check=False,
        )
        file = folder / "reports/latest/results.json"
        stored = json.loads(file.read_text()) if file.exists() else {"results": []}
        text = " ".join((run.stdout + run.stderr).split())
        return SimpleNamespace(code=run.returncode, text=text, folder=folder, **stored)

    return guardbit


@pytest.fixture
def guardbit(tmp_path):
    return command_in(tmp_path)


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    library = tmp_path_factory.mktemp("planted") / "planted.so"
    flags = ["-std=c++20", "-shared", "-fPIC", f'-DGGML_BASE="{GGML}/lib/libggml-base.so"']
    source = [ROOT / "tests/ggml/planted.cpp", f"-I{GGML}/include", "-ldl"]
    subprocess.run([ROOT / ".deps/bin/c++", *flags, *source, "-o", library], check=True)
    return lambda fault: {"LD_PRELOAD": library, "PLANTED": fault}


def run_exported(folder, bundle):
    """Exports a bundle, and compiles and runs its program."""
    command_in(folder)("repro", bundle, "--report", "report")
    libraries = [f"-L{GGML}/lib", f"-Wl,-rpath,{GGML}/lib", "-lggml", "-lggml-base", "-lm"]
    compiler = [ROOT / ".deps/bin/cc", "-Wall", "-Werror", "report/repro.c", f"-I{GGML}/include"]
    subprocess.run([*compiler, *libraries], cwd=folder, check=True)
    environment = os.environ | {"GGML_NO_BACKTRACE": "1"}
    return subprocess.run(
        ["./a.out"], cwd=folder, env=environment, capture_output=True, text=True, check=False
    )

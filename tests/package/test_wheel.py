"""A guardbit that pip has installed. one_wheel.sh runs these tests."""

import importlib.metadata
import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

SITE = Path(sysconfig.get_path("platlib"))
PACKAGE = SITE / "guardbit"
ROOT = Path(__file__).resolve().parents[2]
# What every Linux has, and what torch brings.
GIVEN = re.compile(r"ld-linux|lib(c|m|dl|pthread|rt|gcc_s|gomp|stdc\+\+|c10\w*|torch\w*|cu\w+)\.so")


def binaries():
    files = [file for file in PACKAGE.rglob("*") if file.is_file()]
    found = [file for file in files if file.read_bytes().startswith(b"\x7fELF")]
    assert len(found) > 4
    return found


def dynamic(file, tag):
    text = subprocess.check_output(["readelf", "--dynamic", file], text=True)
    return re.findall(rf"\((?:{tag})\).*\[(.*)\]", text)


def test_it_takes_any_torch():
    assert importlib.metadata.requires("guardbit") == ["torch>=2.6"]
    for file in (PACKAGE / "_native.abi3.so", *PACKAGE.glob("lib/guardbit/libguardbit_core.so")):
        assert not re.search("torch|c10", " ".join(dynamic(file, "NEEDED")))


def test_it_is_typed():
    assert (PACKAGE / "py.typed").exists()
    assert (PACKAGE / "_native.pyi").exists()


def test_no_run_path_is_absolute():
    for file in binaries():
        for path in dynamic(file, "RPATH|RUNPATH"):
            assert all(part.startswith("$ORIGIN") for part in path.split(":")), (file, path)


def test_it_brings_the_libraries_that_it_needs():
    for file in binaries():
        for name in dynamic(file, "NEEDED"):
            assert GIVEN.match(name) or (PACKAGE / "lib/guardbit" / name).exists(), (file, name)


def test_its_data_is_the_cases_the_baselines_and_the_ggml_adapter():
    data = PACKAGE / "lib/guardbit/guardbit-data"
    bundled = {file.relative_to(data) for file in data.rglob("*") if file.is_file()}
    ours = [*ROOT.glob("cases/**/*.json"), *ROOT.glob("baselines/**/*.json")]
    ours += [file for file in ROOT.glob("ggml/**/*") if file.is_file()]
    assert bundled == {file.relative_to(ROOT) for file in ours}


def test_the_bundled_cases_pass_in_an_empty_folder(tmp_path):
    subprocess.run(["guardbit", "run", "--require-baseline"], cwd=tmp_path, check=True)
    run = json.loads((tmp_path / "reports/latest/results.json").read_text())
    assert Path(run["baselines"]).is_relative_to(PACKAGE.resolve())


@pytest.mark.parametrize("command", ["audit", "bench", "doctor"])
def test_each_program_starts(command):
    subprocess.run(["guardbit", command, "--help"], check=True)


def test_it_works_in_a_python_that_has_loaded_the_systems_libstdcxx(tmp_path):
    cache = subprocess.check_output(["/sbin/ldconfig", "--print-cache"], text=True)
    system = re.search(r"libstdc\+\+\.so\.6 .*=> (.*)", cache)[1]
    code = """if True:
        import guardbit, torch
        print(guardbit.__file__)
        x = torch.rand(8, 64)
        assert guardbit.judge(x @ x.T, op="linear", inputs=(x, x))
        assert "FAIL" in str(guardbit.verify(lambda x: 1 / 0, op="softmax", inputs=x))
    """
    environment = os.environ | {"LD_PRELOAD": system}
    where = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    assert Path(where.decode().strip()).parent == PACKAGE

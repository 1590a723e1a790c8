"""The quick tier on each instruction set that the CPU kernels have and this CPU runs."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
GUARDBIT = Path(os.environ.get("GUARDBIT_BUILD", ROOT / "build")).resolve() / "guardbit"


EMULATED = GUARDBIT.parent / "libemulated_bf16.so"


def run(target, folder, *arguments, cases=(ROOT / "cases",), **environment):
    return subprocess.run(
        [
            GUARDBIT,
            "run",
            *cases,
            Path(__file__).with_name("tiles.json"),
            "--baselines",
            folder / "none",
            "--out",
            folder,
            *arguments,
        ],
        env=os.environ | {"GUARDBIT_CPU_TARGET": target} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


def test_every_instruction_set_passes_the_quick_tier(tmp_path):
    refusal = run("mmx", tmp_path / "mmx", "--filter", "capture_copy/full/*")
    assert refusal.returncode != 0
    text = " ".join(refusal.stdout.split())
    offer = re.search(r'GUARDBIT_CPU_TARGET must be (.+?) on this CPU, got "mmx"', text)
    assert offer, refusal.stdout

    bits = {}
    for target in offer[1].split(" or "):
        outcome = run(target.lower(), tmp_path / target)
        assert outcome.returncode == 0, outcome.stdout
        results = json.loads((tmp_path / target / "results.json").read_text())["results"]
        bits[target] = tuple(result["measured"]["bits"] for result in results if result["measured"])

    # Sums have as many chains as a vector has lanes, so equal bits would mean the same code.
    x86 = [bits[target] for target in ("AVX512BF16", "AVX512", "AVX2", "SSE2") if target in bits]
    assert len(set(x86)) == len(x86)


@pytest.mark.skipif(not EMULATED.exists(), reason="the emulation is for Linux on x86")
def test_the_products_of_avx512_bf16_and_amx_pass_in_emulation(tmp_path):
    preload = {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {EMULATED}"}
    # PyTorch's own attention would take the emulated AMX for real.
    ours = [ROOT / "cases" / f"{name}.json" for name in ("gemm_4bit", "moe", "lm_head")]
    bits = set()
    for name, environment in [
        ("avx512", preload),
        ("amx", preload | {"GUARDBIT_EMULATE_AMX": "1"}),
    ]:
        outcome = run("", tmp_path / name, "--dtype", "bf16", cases=ours, **environment)
        assert outcome.returncode == 0, outcome.stdout
        results = json.loads((tmp_path / name / "results.json").read_text())["results"]
        bits.add(tuple(result["measured"]["bits"] for result in results if result["measured"]))
    assert len(bits) == 2  # Equal bits would mean that neither was in use.

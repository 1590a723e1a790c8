"""GUARDBIT_SEEDS sets on how many seeds the sound kernels are tried."""

import os

import guardbit
import pytest
from fused_kernels import SUBJECTS

SEEDS = int(os.environ.get("GUARDBIT_SEEDS", "1"))


def verify(subject, kernel, seed, out):
    return guardbit.verify(
        kernel,
        reference=subject.reference,
        inputs=subject.inputs(seed),
        seed=seed,
        out=out,
        shrink_seconds=0,
        **subject.settings,
    )


@pytest.mark.parametrize("variant", [0, 1])
@pytest.mark.parametrize("name", SUBJECTS)
def test_a_sound_kernel_passes(name, variant, tmp_path):
    for seed in range(SEEDS):
        report = verify(SUBJECTS[name], SUBJECTS[name].sound[variant], seed, tmp_path)
        report.raise_if_failed()
        assert sum(result["status"] == "pass" for result in report.results) >= 20


@pytest.mark.parametrize("variant", [0, 1])
@pytest.mark.parametrize("name", SUBJECTS)
def test_a_faulty_kernel_fails_for_its_values(name, variant, tmp_path):
    report = verify(SUBJECTS[name], SUBJECTS[name].faulty[variant], 0, tmp_path)
    checks = {finding.check for finding in report.findings}
    assert checks and checks <= {"bound", "exact", "noise", "bias", "range"}

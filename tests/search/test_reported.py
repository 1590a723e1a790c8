"""A search finds each reported fault from its ordinary example, and passes the sound kernel.

GUARDBIT_SEARCH_SECONDS=30 limits each search by time, and not by a count.
"""

import os

import guardbit
import pytest
from reported import REPORTS

SECONDS = float(os.environ.get("GUARDBIT_SEARCH_SECONDS", "0"))


def search(name, faulty, cases, out):
    make, reference, inputs, *more = REPORTS[name]
    settings = {"search_seconds": SECONDS} if SECONDS else {"search_cases": cases}
    settings |= {"out": out, "shrink_seconds": 0.01, **(more[0] if more else {})}
    return guardbit.verify(make(faulty), reference=reference, inputs=inputs, **settings)


@pytest.mark.parametrize("name", REPORTS)
def test_the_fault_is_found(name, tmp_path):
    report = search(name, True, 2000, tmp_path)
    print(report)
    assert report.verdict == "wrong"


@pytest.mark.parametrize("name", REPORTS)
def test_the_sound_kernel_passes(name, tmp_path):
    report = search(name, False, 100, tmp_path)
    print(report)
    report.raise_if_failed()
    assert report.searches[-1]["passed"] > report.searches[-1]["tried"] / 3

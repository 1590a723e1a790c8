"""A pytest plugin that skips a test once guardbit tells it that the LibTorch part is missing."""

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    from guardbit._libraries import PROBLEM

    try:
        return (yield)
    except Exception as error:
        if PROBLEM and f"is not available: {PROBLEM}" in str(error):
            pytest.skip("needs the LibTorch part")
        raise

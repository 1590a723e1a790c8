"""Finds the torch to build for. As a program, it prints that torch's folder."""

import os
import subprocess
import sys

REQUIREMENT = "torch>=2.6"
_FIND = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"


def users_torch() -> str:
    """Its folder, or nothing. pip isolates a build through these two variables."""
    own = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    command = [sys.executable, "-c", _FIND]
    return subprocess.run(
        command, env=own, capture_output=True, text=True, check=False
    ).stdout.strip()


def get_requires_for_dynamic_metadata(settings: object) -> list[str]:
    """For a user who has no torch yet, the build gets the one that pip is about to install."""
    return [] if users_torch() else [REQUIREMENT]


def dynamic_metadata(settings: object, project: object) -> dict[str, list[str]]:
    """The wheel's dependencies."""
    return {"dependencies": [REQUIREMENT]}


if __name__ == "__main__":
    print(users_torch())

"""Tells scikit-build-core that the wheel needs the torch that it is being built against."""

import importlib.metadata


def dynamic_metadata(settings: object, project: object) -> dict[str, list[str]]:
    """The wheel's dependencies."""
    version = importlib.metadata.version("torch").partition("+")[0]
    return {"dependencies": [f"torch=={version}"]}

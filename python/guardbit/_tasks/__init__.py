"""The task formats of `guardbit task`, each read as the declaration of its answer."""

from pathlib import Path
from types import ModuleType

from guardbit._declared import Declaration
from guardbit._tasks import flashinfer, kernelbench


def read_task(file: Path, answer: ModuleType, most_elements: int | None) -> Declaration:
    """A .json file is a FlashInfer-Bench definition, and any other a KernelBench task."""
    if file.suffix.lower() != ".json":
        return kernelbench.declaration(file, answer, most_elements)
    if most_elements is not None:
        raise ValueError("--reduce is for KernelBench's tasks; a definition's sizes are fixed")
    return flashinfer.declaration(file, answer)

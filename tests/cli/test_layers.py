"""The layers of docs/architecture.md hold."""

import re
from collections import Counter
from pathlib import PurePosixPath

import pytest
from conftest import ROOT

# A layer may include those before it.
LAYERS = [
    "reference/",
    "kernels/",
    "ggml/",
    "harness/base/",
    "harness/tensors/",
    "harness/results/",
    "harness/ops/",
    "harness/cases/",
    "harness/probes/",
    "harness/checks/",
    "harness/causes/",
    "harness/verdict/",
    "harness/search/",
    "reports/",
    "harness/run/",
    "harness/",
]
# These may include only some of those before them.
ONLY = {
    "kernels/": (),
    "ggml/": (),
    "reports/": ("reference/", "harness/base/", "harness/results/"),
}
WITH_LIBTORCH = ("kernels/", "harness/probes/torch/", "harness/api.", "harness/catch2.h")
# They make a traced op. All other code sees only an Op.
WITH_TRACING = ("harness/ops/traced/", "harness/cases/case.cpp", "harness/cases/variations.cpp")
WITH_TRACING += ("harness/run/repro/bundle.cpp", "harness/run/declared.cpp")
WITH_TRACING += ("harness/cases/domain.cpp",)


def includes_in_the_tree():
    folders = ("reference", "kernels", "ggml", "harness", "reports")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*")]
    return {
        file.relative_to(ROOT).as_posix(): re.findall(
            r'^#include ["<](.*)[">]', file.read_text(), re.M
        )
        for file in files
        if file.suffix in (".h", ".cpp", ".cu", ".cuh")
    }


def layer_of(file):
    return next(layer for layer in LAYERS if file.startswith(layer))


def problems(includes):
    def reaches_libtorch(name):
        is_torchs = name.startswith(("ATen/", "c10/", "torch/"))
        return is_torchs or any(map(reaches_libtorch, includes.get(name, [])))

    for file, names in includes.items():
        own = layer_of(file)
        if own == "harness/" and not file.startswith(("harness/cli/", *WITH_LIBTORCH)):
            yield f"{file} is in no layer"
        allowed = (own, *ONLY.get(own, LAYERS[: LAYERS.index(own)]))
        for name in names:
            if name in includes and layer_of(name) not in allowed:
                yield f"{file} includes {name}, of a layer that it may not use"
            if not file.startswith(WITH_LIBTORCH) and reaches_libtorch(name):
                yield f"{file} includes LibTorch through {name}"
            if name in includes and layer_of(name) == "ggml/" != own and name != "ggml/adapter.h":
                yield f"{file} includes ggml's headers"
            if name.startswith("harness/ops/traced/") and not file.startswith(WITH_TRACING):
                yield f"{file} knows of traced ops"


def test_every_include_keeps_to_the_layers():
    assert list(problems(includes_in_the_tree())) == []


@pytest.mark.parametrize(
    ("file", "name", "words"),
    [
        ("harness/results/result.cpp", "reports/terminal.h", "may not use"),
        ("reports/terminal.cpp", "harness/ops/op.h", "may not use"),
        ("kernels/support.cpp", "reference/array.h", "may not use"),
        ("harness/checks/bits.cpp", "ATen/core/Tensor.h", "LibTorch"),
        ("harness/run/worker.cpp", "harness/probes/torch/device.h", "LibTorch"),
        ("harness/verdict/judge.cpp", "harness/ops/traced/op.h", "traced ops"),
        ("harness/run/worker.cpp", "ggml/nodes.h", "ggml's headers"),
        ("harness/misc/new.cpp", "string", "no layer"),
    ],
)
def test_a_planted_include_is_found(file, name, words):
    (problem,) = problems(includes_in_the_tree() | {file: [name]})
    assert words in problem


def test_no_folder_has_more_than_26_files():
    sizes = Counter(PurePosixPath(file).parent for file in includes_in_the_tree())
    assert max(sizes.values()) <= 26, sizes.most_common(3)

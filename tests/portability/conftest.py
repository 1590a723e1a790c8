import json

import pytest
from guardbit import _libraries, _native, _subject, _tensors


@pytest.fixture
def without_libtorch():
    """As beside another torch."""
    _native.set_libtorch_fit("the test says so", False)
    yield
    _native.set_libtorch_fit(_libraries.PROBLEM, _libraries._HAS_CUDA)


@pytest.fixture
def pose_as_gpu(without_libtorch, monkeypatch):
    """Makes `judge` take every tensor for one on a GPU of a given compute capability."""
    place = _tensors.place

    def pose(*capability):
        gpu = json.dumps({"gpu": "Posed", "capability": capability})
        monkeypatch.setattr(_tensors, "place", lambda x: ("cuda:0", *place(x)[1:]))
        monkeypatch.setattr(_subject, "fingerprint", lambda _: gpu)

    return pose

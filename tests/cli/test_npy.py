"""Dumps in NumPy's format."""

import numpy as np
import pytest
import torch

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(6, 40)).astype("f4"), RNG.normal(size=(9, 40)).astype("f4")


@pytest.fixture
def check(project):
    def run(*arguments, op="linear", **arrays):
        (project.folder / "dump").mkdir(exist_ok=True)
        for name, array in arrays.items():
            np.save(project.folder / f"dump/{name}.npy", array)
        return project("check", op, "--inputs", "dump", "--outputs", "dump", *arguments)

    return run


@pytest.mark.parametrize("save", [np.asarray, np.asfortranarray, lambda a: a.astype(">f4")])
def test_any_order_of_axes_and_bytes_gives_the_same_verdict(check, save):
    assert check(x=save(X), w=save(W), out=save(X @ W.T)).code == 0
    assert check(x=save(X), w=save(W), out=save((X @ W.T)[::-1])).code == 1


def test_four_axes_in_fortran_order_and_a_mask(check):
    q = torch.from_numpy(RNG.normal(size=(2, 3, 4, 5)).astype("f4"))
    mask = torch.ones(4, 4).tril().bool()
    out = torch.nn.functional.scaled_dot_product_attention(q, q, q, mask)
    arrays = {"q": np.asfortranarray(q), "k": q, "v": q, "mask": mask, "out": out}
    assert check(op="attention", **arrays).code == 0


def test_files_can_be_named_one_by_one_and_a_scalar_can_be_a_file(project):
    out = X / np.sqrt((X * X).mean(-1, keepdims=True) + 0.5) * W[0]
    for name, array in {"a": X, "weight": W[0], "eps": np.float64(0.5), "y": out}.items():
        np.save(project.folder / name, array)
    inputs = ["--inputs", "x=a.npy", "--inputs", "weight.npy", "--inputs", "eps.npy"]
    assert project("check", "rms_norm", *inputs, "--outputs", "y.npy").code == 0


def test_bfloat16_may_come_as_its_bits_or_widened(check):
    x, w = torch.from_numpy(X).bfloat16(), torch.from_numpy(W).bfloat16()
    tensors = {"x": x, "w": w, "out": x @ w.T}
    for dtype in ("V2", "u2"):
        bits = {name: t.view(torch.int16).numpy().view(dtype) for name, t in tensors.items()}
        assert check(**bits).code == 0
    widened = {name: t.float().numpy() for name, t in tensors.items()}
    assert check(**widened).code == 1
    assert check("--dtype", "bf16", **widened).code == 0
    outcome = check("--dtype", "bf16", x=X)
    assert outcome.code == 2 and "no bfloat16 number" in outcome.text


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:20], "truncated"),
        (lambda data: b"", "truncated"),
        (lambda data: b"PK" + data[2:], "not a .npy"),
        (lambda data: data.replace(b"(6, 40), }" + b" " * 6, b"(99999, 999999)}"), "past the"),
        (lambda data: data.replace(b"(6, 40)", b"(6, -4)"), 'no valid "shape"'),
        (lambda data: data.replace(b"'<f4'", b"'|O8'"), "no op takes"),
        (lambda data: data[:6] + b"\x02\x00\xff\xff\xff\xff", "header would be"),
    ],
)  # fmt: skip
def test_a_damaged_file_is_named_with_its_fault(check, project, damage, complaint):
    check(x=X, w=W, out=X @ W.T)
    file = project.folder / "dump/x.npy"
    file.write_bytes(damage(file.read_bytes()))
    outcome = check()
    assert outcome.code == 2
    assert "x.npy" in outcome.text and complaint in outcome.text


@pytest.mark.parametrize(("dtype", "description"), [("e4m3fn", b"'<V1'"), ("e5m2", b"'<f1'")])
def test_fp8_is_read_as_ml_dtypes_saves_it(check, project, dtype, description):
    x = torch.from_numpy(X).to(getattr(torch, f"float8_{dtype}"))
    flags = ["--set", "dtype=float32"]
    check(*flags, op="cast", x=x.view(torch.uint8).numpy(), out=x.float().numpy())
    file = project.folder / "dump/x.npy"
    file.write_bytes(file.read_bytes().replace(b"'|u1'", description))
    assert check(*flags, op="cast").code == 0

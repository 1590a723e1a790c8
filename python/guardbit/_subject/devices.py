"""What is known of a device, and of the switches of the process."""

import contextlib
import json
import os
import platform
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from guardbit import _libraries, _native

# Variables with which a user steers the maths libraries to other code.
_STEERING = (
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "ONEDNN_MAX_CPU_ISA",
    "DNNL_MAX_CPU_ISA",
    "NVIDIA_TF32_OVERRIDE",
    "CUBLAS_WORKSPACE_CONFIG",
)
_CUBLAS_SWITCHES = {
    "cublas_float16_reduction": "allow_fp16_reduced_precision_reduction",
    "cublas_bfloat16_reduction": "allow_bf16_reduced_precision_reduction",
    "cublas_float16_accumulation": "allow_fp16_accumulation",
}


def takes_tf32(switches: Any) -> bool:
    """Of `torch.backends.cuda.matmul` or `torch.backends.cudnn`. torch 2.9 has a new way."""
    newer = getattr(getattr(switches, "conv", switches), "fp32_precision", None)
    return bool(switches.allow_tf32) if newer is None else bool(newer == "tf32")


@contextlib.contextmanager
def allowing_tf32() -> Iterator[None]:
    """For cuBLAS."""
    matmul = torch.backends.cuda.matmul
    was_on, before = takes_tf32(matmul), getattr(matmul, "fp32_precision", None)
    if not was_on:
        matmul.allow_tf32 = True
    try:
        yield
    finally:
        if not was_on:
            matmul.allow_tf32 = False
        if not was_on and before is not None:
            matmul.fp32_precision = before


def captured(call: Callable[[], Any]) -> tuple[Any, Any]:
    """A CUDA graph of the call, and its result. A failed `torch.cuda.graph` keeps its stream."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        try:
            result = call()
        except BaseException:
            with contextlib.suppress(RuntimeError):  # Ending a broken capture raises too.
                graph.capture_end()
            raise
        graph.capture_end()
    return graph, result


def _cublas_switches() -> dict[str, bool]:
    matmul = torch.backends.cuda.matmul
    switches = {name: bool(getattr(matmul, own, False)) for name, own in _CUBLAS_SWITCHES.items()}
    return switches | {"cublas_tf32": takes_tf32(matmul)}


def process_switches(device: torch.device) -> dict[str, object]:
    """All that a call must leave as it found it."""
    cublas = _cublas_switches()
    onednn = getattr(getattr(torch.backends.mkldnn, "matmul", None), "fp32_precision", None)
    has_autocast = torch.amp.is_autocast_available(device.type)
    return {
        "the default dtype": torch.get_default_dtype(),
        "the number of threads": torch.get_num_threads(),
        "grad mode": torch.is_grad_enabled(),
        "autocast": has_autocast and torch.is_autocast_enabled(device.type),
        "the flushing of subnormals": sys.float_info.min / 2 == 0,
        "the use of deterministic algorithms": torch.are_deterministic_algorithms_enabled(),
        "cuBLAS's float32 precision": cublas["cublas_tf32"],
        "cuDNN's float32 precision": takes_tf32(torch.backends.cudnn),
        "oneDNN's float32 precision": onednn if onednn in ("tf32", "bf16") else None,
        "cuBLAS's float16 reductions": cublas["cublas_float16_reduction"],
        "cuBLAS's bfloat16 reductions": cublas["cublas_bfloat16_reduction"],
        "cuBLAS's float16 accumulation": cublas["cublas_float16_accumulation"],
    }


def current_gpu() -> str:
    """What "cuda" means to PyTorch."""
    return f"cuda:{torch.cuda.current_device() if torch.cuda.is_initialized() else 0}"


def _present(name: str) -> torch.device:
    kind, _, number = name.partition(":")
    if kind == "cpu":
        return torch.device(kind)
    if kind == "sim" and _libraries.PROBLEM:
        raise _native.UsageError(f"the device sim is not available: {_libraries.PROBLEM}")
    module, index = getattr(torch, kind, None), int(number or 0)
    count = module.device_count() if module and module.is_available() else 0
    if index >= count:
        raise _native.UsageError(
            f"the device {name} is not available: torch {torch.__version__} finds {count}"
        )
    return torch.device(kind, index)


def open_device(name: str, is_in_worker: bool) -> str:
    """Its name, as its tensors give it. A worker has the precision switches off."""
    device = _present(name)
    if is_in_worker:
        getattr(getattr(torch, device.type), "set_device", lambda _: None)(device)
        for own in ("allow_tf32", *_CUBLAS_SWITCHES.values()):
            if hasattr(torch.backends.cuda.matmul, own):
                setattr(torch.backends.cuda.matmul, own, False)
    return str(device)


def fingerprint(name: str) -> str:
    """All that is known to move the bits, as JSON. Only NVIDIA's GPUs have a "capability"."""
    device = _present(name)
    steered = {variable: os.environ[variable] for variable in _STEERING if variable in os.environ}
    known: dict[str, object] = {"libtorch": str(torch.__version__).partition("+")[0]}
    known |= {
        "subject": "python",
        "build": torch.__version__,
        "switches": _cublas_switches() | steered,
    }
    if device.type == "cpu":
        known |= {"cpu": _cpu_name(), "threads": torch.get_num_threads()}
        known["instruction_set"] = torch.backends.cpu.get_cpu_capability()
    elif describe := getattr(getattr(torch, device.type), "get_device_name", None):
        known["gpu"] = describe(device)
    if device.type == "cuda" and not torch.version.hip:
        known["capability"] = torch.cuda.get_device_capability(device)
    return json.dumps(known)


def _cpu_name() -> str:
    """With its family and model on Linux, since virtual machines hide the name."""
    try:
        with open("/proc/cpuinfo") as file:
            first = file.read().partition("\n\n")[0].splitlines()
    except OSError:
        return platform.processor()
    keys = ("model name", "cpu family", "model", "CPU part", "cache size")
    fields = (line.partition(":") for line in first)
    return " ".join(value.strip() for key, _, value in fields if key.strip() in keys)

"""Choosing a device, and giving each member its own random stream on it."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from dubito.errors import DubitoError
from dubito.process import taking_turns

_CUDNN_TURN = threading.RLock()
_standing_in: list[torch.Generator] = []


def resolve_device(name: Any) -> torch.device:
    """The device that `device=` names. "auto" is a CUDA GPU that works, or else the CPU."""
    # An old driver can count a GPU that it cannot use.
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        # Not MPS, which has given wrong gradients: a trial would not show those.
        usable = gpus and gpu_works(resolve_device("cuda"))
        name = "cuda" if usable else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError, ValueError):
        raise DubitoError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, mps.") from None
    found = {"cuda": gpus, "mps": int(torch.mps.is_available()), "cpu": 1}
    if (device.index or 0) >= found.get(device.type, 0):
        raise DubitoError(f"Device {name!r} is not available here. Choose auto or cpu.")
    if device.type == "cuda" and device.index is None and "LOCAL_RANK" in os.environ:
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus)
    return device


@cache
def gpu_works(device: torch.device) -> bool:
    """Try it once, and warn if it fails: torch also lists a GPU that is full, or too old for it."""
    try:
        _try_out(device)
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        cause = str(error).strip().partition("\n")[0]
        warnings.warn(
            f"Device '{device}' is left unused, since it failed a trial ({cause}). Free it, or "
            "install a build of torch that suits it; choosing the device cpu skips the trial.",
            stacklevel=2,
        )
        return False
    return True


def _try_out(device: torch.device) -> None:
    """Use torch's own kernels, cuBLAS and cuDNN, each of which can fail alone."""
    x = torch.ones(2, 2, 4, 4, dtype=torch.float32, device=device)
    torch.conv2d(x @ x, x).sum().item()


def check_mixed_precision(device: torch.device) -> None:
    """Mixed precision means bfloat16, which needs no loss scaling but which older GPUs lack."""
    if device.type != "cuda":
        return
    with torch.cuda.device(device):
        if not torch.cuda.is_bf16_supported(including_emulation=False):
            raise DubitoError("This GPU has no bfloat16. Use mixed_precision=False.")


@contextmanager
def without_cudnn(device: torch.device) -> Iterator[None]:
    """For gradients in evaluation mode, which cuDNN's recurrent layers do not give."""
    if device.type != "cuda":
        yield
        return
    # Not cudnn.flags(), which resets the other flags, and raises once fp32_precision is set.
    with _CUDNN_TURN:
        before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
        try:
            yield
        finally:
            torch.backends.cudnn.enabled = before


def random_state(device: torch.device) -> Tensor:
    """The state of the device's global generator."""
    if device.type == "cpu":
        return torch.get_rng_state()
    return torch.get_device_module(device).get_rng_state(device)


def _set_random_state(state: Tensor, device: torch.device) -> None:
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)


@contextmanager
def drawing_from(generator: torch.Generator) -> Iterator[None]:
    """Make code that uses the global generator, such as dropout, draw from this one."""
    device = generator.device
    capturing = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
    with taking_turns(), _by_reference(generator) if capturing else _by_value(generator):
        _standing_in.append(generator)
        try:
            yield
        finally:
            _standing_in.pop()


def current_generator() -> torch.Generator | None:
    """The one that is being drawn from, for a caller whose turn it is."""
    return _standing_in[-1] if _standing_in else None


@contextmanager
def _by_value(generator: torch.Generator) -> Iterator[None]:
    device = generator.device
    before = random_state(device)
    _set_random_state(generator.get_state(), device)
    try:
        yield
    finally:
        generator.set_state(random_state(device))
        _set_random_state(before, device)


@contextmanager
def _by_reference(generator: torch.Generator) -> Iterator[None]:
    """The only way that the capture of a CUDA graph allows."""
    default = torch.cuda.default_generators[torch.cuda.current_device()]
    before = default.graphsafe_get_state()
    default.graphsafe_set_state(generator)
    try:
        yield
    finally:
        default.graphsafe_set_state(before)

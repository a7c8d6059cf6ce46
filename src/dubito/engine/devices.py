"""Choosing a device, and giving each member its own random stream on it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from dubito.errors import DubitoError
from dubito.process import taking_turns


def resolve_device(name: Any) -> torch.device:
    """The device that `device=` names. "auto" is CUDA, else MPS, else the CPU."""
    found = {"cuda": torch.cuda.device_count(), "mps": int(torch.mps.is_available()), "cpu": 1}
    if name == "auto":
        name = next(kind for kind, count in found.items() if count)
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError, ValueError):
        raise DubitoError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, mps.") from None
    if (device.index or 0) >= found.get(device.type, 0):
        raise DubitoError(f"Device {name!r} is not available here. Use device='auto' or 'cpu'.")
    if device.type == "cuda" and device.index is None and "LOCAL_RANK" in os.environ:
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]) % found["cuda"])
    return device


def check_mixed_precision(device: torch.device) -> None:
    """Mixed precision means bfloat16, which needs no loss scaling but which older GPUs lack."""
    if device.type == "cuda" and not torch.cuda.is_bf16_supported():
        raise DubitoError("This GPU has no bfloat16. Use mixed_precision=False.")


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
    with taking_turns():
        before = random_state(device)
        _set_random_state(generator.get_state(), device)
        try:
            yield
        finally:
            generator.set_state(random_state(device))
            _set_random_state(before, device)

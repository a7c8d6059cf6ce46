"""Every random stream is named by a seed and a purpose, so that none depends on another."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from dubito.process import taking_turns


def derive(*parts: int | str) -> int:
    """A 63-bit seed from a seed and a purpose, such as `derive(seed, "shuffle", epoch)`."""
    text = "/".join(map(str, parts))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little") >> 1


def member_seed(seed: int, index: int) -> int:
    """The seed of one of the members that a seed spawns."""
    return derive(seed, "member", index)


def generator(*parts: int | str, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator of its own for that seed and purpose."""
    return torch.Generator(device).manual_seed(derive(*parts))


@contextmanager
def seeded(*parts: int | str) -> Iterator[None]:
    """Seed the global generators that users' code draws from, and restore them afterwards."""
    seed = derive(*parts)
    with restoring_global_generators():
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        yield


@contextmanager
def restoring_global_generators() -> Iterator[None]:
    """Those of torch's CPU, NumPy and Python."""
    with taking_turns():
        before = torch.get_rng_state(), np.random.get_state(), random.getstate()
        try:
            yield
        finally:
            torch.set_rng_state(before[0])
            np.random.set_state(before[1])
            random.setstate(before[2])

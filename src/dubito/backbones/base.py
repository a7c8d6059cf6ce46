"""The interface of a backbone."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from dubito.errors import DubitoError
from dubito.storage.records import Record

IMAGES, TEXTS, ARRAYS = "images", "texts", "arrays"
"""What a backbone takes: PIL images or float (channels, height, width) arrays; strings; rows."""

PADDING = -1
"""Fills the places after a text's last token, so that one tensor also holds the mask."""

# On a CPU, larger batches fall out of the cache and run slower.
_CPU_ROWS, _GPU_ROWS = 8, 64
_CHARACTERS_FOR_AN_IMAGE = 400


class BackboneUnavailable(DubitoError):
    """The extra is not installed, or the weights cannot be downloaded."""


@dataclass(frozen=True, eq=False)
class Backbone(Record, ABC):
    """A fixed function from items to features."""

    takes: str
    width: int
    digest: str
    """A hash of all that its features depend on."""

    @abstractmethod
    def features(self, items: Sequence[Any], device: torch.device) -> Tensor:
        """(rows, width) in float32, on the CPU, for one of the `batches`."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # It never changes, and may be large.

    def batches(self, items: Sequence[Any], device: torch.device) -> Iterator[list[int]]:
        """The items' positions, a few at a time. Texts of like length go together."""
        most = _CPU_ROWS if device.type == "cpu" else _GPU_ROWS
        costs = [
            (len(item) + 10) / _CHARACTERS_FOR_AN_IMAGE if self.takes == TEXTS else 1
            for item in items
        ]
        batch: list[int] = []
        for place in sorted(range(len(items)), key=costs.__getitem__):
            if batch and (len(batch) + 1) * min(costs[place], 4) > most:
                yield batch
                batch = []
            batch.append(place)
        if batch:
            yield batch


class Encoder(nn.Module):
    """A frozen network with its pooling: from preprocessed rows to (rows, width)."""

    def __init__(self, net: nn.Module, run: Callable[[nn.Module, Tensor], Tensor]) -> None:
        super().__init__()
        self.net, self.run = net.requires_grad_(False), run
        self.lock = threading.RLock()
        """Held while it runs, since adapters are hooked into it for one call at a time."""
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        return self.run(self.net, x)


class NetworkBackbone(Backbone):
    """One that is a torch module, which can then be adapted and exported."""

    @abstractmethod
    def preprocess(self, items: Sequence[Any]) -> Tensor:
        """Pixels, or tokens with `PADDING`, as the encoder takes them."""

    @abstractmethod
    def encoder(self, device: torch.device) -> Encoder:
        """The network. Everything in this process that uses it on that device shares it."""

    @abstractmethod
    def longest(self) -> int:
        """The most tokens that it reads of a text."""

    def preprocessing(self) -> dict[str, Any]:
        """How an exported graph's caller gets from items to its inputs."""
        return {}

    def features(self, items: Sequence[Any], device: torch.device) -> Tensor:
        encoder, x = self.encoder(device), self.preprocess(items)
        with encoder.lock, torch.no_grad():
            found = encoder(x.to(device)).float().cpu()
        if not found.isfinite().all():
            raise DubitoError(f"The backbone {self} gives NaN or infinity. Use another.")
        return found


def pooled_features(returned: Any) -> Tensor:
    """(rows, width) from what an image network returns: a map's mean, or the class token."""
    if getattr(returned, "pooler_output", None) is not None:
        return returned.pooler_output.flatten(1)
    hidden = getattr(returned, "last_hidden_state", returned)
    if not isinstance(hidden, Tensor) or hidden.ndim not in (2, 3, 4):
        raise DubitoError(
            f"The backbone returned a {type(returned).__name__} that holds no features. Make it "
            "return a tensor, (rows, features)."
        )
    return hidden.mean((2, 3)) if hidden.ndim == 4 else hidden[:, 0] if hidden.ndim == 3 else hidden

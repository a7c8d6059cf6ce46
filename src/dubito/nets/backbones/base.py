"""The interface of a backbone."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from dubito.errors import DubitoError
from dubito.storage.records import OPTIONAL, Record

IMAGES, TEXTS, WORDS, ARRAYS = "images", "texts", "sentences", "arrays"
"""What a backbone takes: PIL images or float (channels, height, width) arrays; strings; tuples of
words; rows.
"""

LONGEST_TEXT = 10_000_000
"""In characters: about three times the longest novels."""

PADDING = -1
"""Fills the places after a text's last token, so that one tensor also holds the mask."""

# On a CPU, larger batches fall out of the cache and run slower.
_CPU_ROWS, _GPU_ROWS = 8, 64
_CHARACTERS_FOR_AN_IMAGE = 400
# Of the features' length. A network in half precision rounds nearly so much.
_MOST_ROUNDING = 0.03


class BackboneUnavailable(DubitoError):
    """The extra is not installed, or the weights cannot be downloaded."""


@dataclass(frozen=True, eq=False)
class Backbone(Record, ABC):
    """A fixed function from items to features."""

    takes: str
    width: int
    digest: str
    """A hash of its weights and its files."""
    grey_range: tuple[float, ...] | None = field(default=None, kw_only=True, metadata=OPTIONAL)
    """For images; see `data/greys.py`."""

    @property
    def colours(self) -> int:
        """How many of the last of its `width` features tell an image's colours."""
        return 0

    @cached_property
    def identity(self) -> str:
        """Backbones that share it give the same features."""
        later = (each.name for each in fields(self) if each.metadata == OPTIONAL)
        return str([self.digest, *(getattr(self, name) for name in later)])

    def part_read(self, text: str) -> str:
        """As much of a text as its features depend on."""
        return text

    @abstractmethod
    def features(self, items: Sequence[Any], device: torch.device) -> Tensor:
        """(rows, width) in float32, on the CPU, for one of the `batches`.

        Any further columns are a classifier's logits, or are about each patch or word.
        """

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # It never changes, and may be large.

    def batches(self, items: Sequence[Any], device: torch.device) -> Iterator[list[int]]:
        """The items' positions, a few at a time. Texts of like length go together."""
        most = _CPU_ROWS if device.type == "cpu" else _GPU_ROWS
        costs = [1.0] * len(items)
        if self.takes in (TEXTS, WORDS):
            texts = items if self.takes == TEXTS else map(" ".join, items)
            costs = [(len(text) + 10) / _CHARACTERS_FOR_AN_IMAGE for text in texts]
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


@dataclass(frozen=True, eq=False)
class NetworkBackbone(Backbone):
    """One that is a torch module, which can then be adapted and exported."""

    own_pooling: bool | None = field(default=None, kw_only=True, metadata=OPTIONAL)
    """False or None in a stored model that learned from `pooling.py`'s plain rule."""
    fingerprint: tuple[float, ...] | None = field(default=None, kw_only=True, metadata=OPTIONAL)
    """What its tokenizer or image processor makes of a fixed sample."""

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

    def tried_on(self, sample: Any) -> Self:
        """With its `width`, once the sample's features have proved the same in two batches."""
        other = f"{sample} {sample}" if self.takes == TEXTS else sample
        cpu = torch.device("cpu")
        first, second = (self.features([sample, each], cpu)[0] for each in (sample, other))
        if (first - second).norm() > _MOST_ROUNDING * first.norm():
            raise DubitoError(
                f"The backbone {self} gives a row other features at each call, or in another "
                "batch. Switch off whatever is random in it, or use another."
            )
        return replace(self, width=len(first))

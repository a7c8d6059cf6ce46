"""A storable recipe for a network."""

from abc import ABC, abstractmethod

import torch
from torch import nn

from dubito.core.records import Record
from dubito.core.seeds import seeded


class Architecture(Record, ABC):
    """Builds one member. A method changes the network by wrapping its architecture."""

    @abstractmethod
    def create(self) -> nn.Module:
        """A new module, with weights drawn from the global generators."""

    def build(self, seed: int) -> nn.Module:
        """The same module for the same seed."""
        with seeded(seed, "weights"):
            return self.create()

    @property
    def prediction_dtype(self) -> torch.dtype | None:
        """A wider type to predict in on a CPU, so that rounding does not vary with the batch."""
        return None

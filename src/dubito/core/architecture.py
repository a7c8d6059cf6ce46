"""A storable recipe for a network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from dubito.core.seeds import seeded
from dubito.storage.records import Record


class Architecture(Record, ABC):
    """Builds one member. A method changes the network by wrapping its architecture."""

    beyond_networks: ClassVar[str | None] = None
    """What it adds to the plain network, in words, if `unwrapped` loses that."""

    @abstractmethod
    def create(self, seed: int) -> nn.Module:
        """A new module. The global generators are seeded; `seed` is for building its parts."""

    def build(self, seed: int) -> nn.Module:
        """The same module for the same seed."""
        with seeded(seed, "weights"):
            return self.create(seed)

    def unwrapped(self, weights: Mapping[str, Tensor]) -> tuple["Architecture", dict[str, Tensor]]:
        """The plainer network inside this one, with its share of a member's weights; or itself."""
        return self, dict(weights)

    @property
    def prediction_dtype(self) -> torch.dtype | None:
        """A wider type to predict in on a CPU, so that rounding does not vary with the batch."""
        return None

    @property
    def members_a_network(self) -> int:
        """How many members in a row are passes of one network."""
        return 1

    @property
    def is_trained(self) -> bool:
        """Whether its modules start from weights that have already learned."""
        return False

    @property
    def keeps_row_axis(self) -> bool:
        """Whether its modules are known to take a single row as they take many."""
        return False

    @property
    def may_share_frozen(self) -> bool:
        """Whether its modules are a user's as they are, whose frozen parts are then all alike."""
        return False


@dataclass(frozen=True, eq=False)
class Wrapper(Architecture):
    """An architecture that edits the modules of another."""

    base: Architecture

    names_weights: ClassVar[bool] = False
    """Whether its method finds weights by their names, so that nothing may wrap it in turn."""

    def unwrapped(self, weights: Mapping[str, Tensor]) -> tuple[Architecture, dict[str, Tensor]]:
        return self.base, dict(weights)

    @property
    def prediction_dtype(self) -> torch.dtype | None:
        return self.base.prediction_dtype

    @property
    def is_trained(self) -> bool:
        return self.base.is_trained

    @property
    def keeps_row_axis(self) -> bool:
        return self.base.keeps_row_axis


def weights_under(prefix: str, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Those of one submodule, such as "net.", by the names that it knows them by."""
    return {n.removeprefix(prefix): t for n, t in weights.items() if n.startswith(prefix)}

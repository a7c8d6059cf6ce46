"""What a row of inputs is. Methods ask this, and never guess it from a tensor's axes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum

import torch

from dubito.core.dictionary import Entry
from dubito.core.tensor_batch import InputBatch, TensorBatch
from dubito.errors import DubitoError


class InputKind(Enum):
    """The values are for messages."""

    TABLE = "a table of numbers"
    IMAGE = "images"
    TOKENS = "indices"
    SEQUENCE = "sequences"
    """An array of any other shape."""
    DICTIONARY = "a dictionary"


ANY_INPUTS = frozenset(InputKind)
ARRAYS = ANY_INPUTS - {InputKind.DICTIONARY}


@dataclass(frozen=True)
class InputSpec:
    """One encoded row."""

    kind: InputKind
    shape: tuple[int, ...] = ()
    """For an image, (channels, height, width). A dictionary has `entries` instead."""
    dtype: torch.dtype = torch.float32
    entries: tuple[Entry, ...] = ()
    ragged: bool = False
    """Whether batches differ in shape, as texts do that are padded as they come."""
    embedded: int = 0
    """How many of a table's last features come from backbones."""
    time_feature: int | None = field(default=None, compare=False)
    """The one that rises with the time, in which later rows are expected to differ."""
    widths: tuple[int, ...] = field(default=(), compare=False)
    """How many features each of a table's columns gives, where some give several."""

    @classmethod
    def of(cls, sample: InputBatch) -> InputSpec:
        """For rows that nothing but their shape and type describes, as a user's module gets."""
        if isinstance(sample, TensorBatch):
            return cls(InputKind.DICTIONARY)
        shape = tuple(sample.shape[1:])
        if len(shape) == 1:
            kind = InputKind.TABLE if sample.is_floating_point() else InputKind.TOKENS
        else:
            kind = InputKind.IMAGE if len(shape) == 3 else InputKind.SEQUENCE
        return cls(kind, shape, sample.dtype)

    @property
    def is_table(self) -> bool:
        return self.kind is InputKind.TABLE

    @property
    def is_image(self) -> bool:
        return self.kind is InputKind.IMAGE

    @property
    def is_flat(self) -> bool:
        """Whether a row is a list of values, with no axes of space or time."""
        return self.kind not in (InputKind.IMAGE, InputKind.SEQUENCE)

    @property
    def is_continuous(self) -> bool:
        """Whether a row is one array of floats, which can be moved by any amount."""
        return self.kind in ARRAYS and self.dtype.is_floating_point

    @property
    def suits_built_in(self) -> bool:
        """Whether dubito's own networks can take it."""
        return (self.is_table or self.is_image) and self.dtype == torch.float32

    def __str__(self) -> str:
        if self.kind is InputKind.DICTIONARY:
            return "several named entries"
        return f"shape {self.shape} and type {self.dtype}"


def check_inputs(who: str, kinds: Collection[InputKind], spec: InputSpec) -> None:
    """Refuse rows of any other kind."""
    if spec.kind in kinds:
        return
    if kinds == ARRAYS:
        raise DubitoError(f"{who} needs inputs that are one array, not a dictionary. Use another.")
    takes = " or ".join(kind.value for kind in InputKind if kind in kinds)
    raise DubitoError(f"{who} takes {takes}, but a row of X has {spec}. Use method='ensemble'.")

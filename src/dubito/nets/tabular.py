"""Functions of a flat row, such as linear models, held as tensors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from dubito.storage.records import Record

_LARGEST_LOG = 300


class Function(Record, ABC):
    """Maps `flattened` rows to (rows, classes) of probabilities, or (rows, 1) of means."""

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor: ...


@dataclass(frozen=True, eq=False, repr=False)
class Affine(Function, kind="affine", holds_rows=False):
    weight: Tensor
    bias: Tensor
    logits: bool

    def __call__(self, x: Tensor) -> Tensor:
        return linked(x.double() @ self.weight.T + self.bias, self.logits)


@dataclass(frozen=True, eq=False, repr=False)
class LogLinked(Function, kind="log-linked", holds_rows=False):
    """For a model whose `base` gives the logarithm of the mean."""

    base: Function

    def __call__(self, x: Tensor) -> Tensor:
        return self.base(x).clamp(max=_LARGEST_LOG).exp()


def flattened(x: Tensor) -> Tensor:
    """(rows, inputs) on the CPU, in the single precision that a tree sees."""
    return x.flatten(1).float().cpu()


def linked(outputs: Tensor, logits: bool) -> Tensor:
    """Probabilities from logits, of which two classes may have only the second."""
    if not logits:
        return outputs
    if outputs.shape[1] == 1:
        outputs = torch.cat([torch.zeros_like(outputs), outputs], 1)
    return outputs.softmax(1)

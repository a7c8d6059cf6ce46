"""Linear models and trees, held as tensors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dubito.core.recording import chunks_of, needs_gradient, no_gradient
from dubito.storage.records import Record

# Of a row and a tree, few enough to stay in the cache.
_PAIRS = 2**15
_LARGEST_LOG = 300


class Function(Record, ABC):
    """Maps `flattened` rows to (rows, classes) of probabilities, or (rows, 1) of means."""

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor: ...


@dataclass(frozen=True, eq=False, repr=False)
class Affine(Function, kind="affine"):
    weight: Tensor
    bias: Tensor
    logits: bool

    def __call__(self, x: Tensor) -> Tensor:
        return _linked(x.double() @ self.weight.T + self.bias, self.logits)


@dataclass(frozen=True, eq=False, repr=False)
class LogLinked(Function, kind="log-linked"):
    """For a model whose `base` gives the logarithm of the mean."""

    base: Function

    def __call__(self, x: Tensor) -> Tensor:
        return self.base(x).clamp(max=_LARGEST_LOG).exp()


@dataclass(frozen=True, eq=False, repr=False)
class Trees(Function, kind="trees"):
    """The sum of trees, whose nodes are numbered in one run. A child comes after its parent."""

    roots: Tensor
    """(rounds, trees in a round); each tree in a round gives other columns of the output."""
    feature: Tensor
    threshold: Tensor
    children: Tensor
    """(nodes, 2): where to go if the feature is at most, or above, the threshold; 0 in a leaf."""
    values: Tensor
    """(nodes, columns)."""
    bias: Tensor
    logits: bool

    def __call__(self, x: Tensor) -> Tensor:
        sums = torch.cat([terms.sum(0) for terms in self.terms(x)])
        return _linked(sums + self.bias, self.logits)

    def terms(self, x: Tensor) -> Iterator[Tensor]:
        """What each round adds, (rounds, rows, outputs), for a few rows at a time."""
        if needs_gradient(x):
            # Trees are flat almost everywhere, which would only hide them from an attack.
            raise no_gradient("trees")
        rounds, each = (int(side) for side in self.roots.shape)
        for chunk in chunks_of(x, max(_PAIRS // (rounds * each), 1)):
            leaves = find_leaves(chunk, self).reshape(rounds, each, -1).transpose(1, 2)
            values = self.values.index_select(0, leaves.flatten())
            yield values.reshape(rounds, -1, each * int(self.values.shape[1]))


@torch.overrides.wrap_torch_function(lambda x, trees: (x,))
def find_leaves(x: Tensor, trees: Trees) -> Tensor:
    """(trees, rows): the node that each row ends in. Export swaps in an operator of ONNX's."""
    feature, threshold = trees.feature.numpy(), trees.threshold.numpy()
    children, cells = trees.children.numpy().ravel(), x.detach().double().numpy().ravel()
    at = trees.roots.numpy().repeat(len(x))
    rows = np.tile(np.arange(len(x)) * x.shape[1], trees.roots.numel())
    leaves, places = np.empty_like(at), np.arange(len(at))
    while len(at):
        # Idling in a leaf for a few steps costs less than dropping out at once.
        for _ in range(4):
            above = cells.take(rows + feature.take(at)) > threshold.take(at)
            at = np.maximum(children.take(2 * at + above), at)
        leaves[places] = at
        going = np.flatnonzero(np.minimum(children.take(2 * at), children.take(2 * at + 1)) > at)
        at, rows, places = at.take(going), rows.take(going), places.take(going)
    return torch.from_numpy(leaves).view(trees.roots.numel(), -1)


def flattened(x: Tensor) -> Tensor:
    """(rows, inputs) on the CPU, in the single precision that a tree sees."""
    return x.flatten(1).float().cpu()


def _linked(outputs: Tensor, logits: bool) -> Tensor:
    if not logits:
        return outputs
    if outputs.shape[1] == 1:
        outputs = torch.cat([torch.zeros_like(outputs), outputs], 1)
    return outputs.softmax(1)

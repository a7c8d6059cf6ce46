"""Sums of trees, held as tensors and walked by scikit-learn's compiled code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.core.recording import chunks_of, is_exporting, needs_gradient, no_gradient
from dubito.errors import DubitoError
from dubito.lazy import sklearn
from dubito.nets.tabular import Function, linked
from dubito.storage.records import FEWEST_ROWS, OPTIONAL

_HOLDS = "trees whose leaves may hold single rows' targets"
_CHUNK_VALUES = 2**19
# For fewer rows, a call for each tree and the import of scikit-learn cost more than they save.
_FEWEST_COMPILED = 128


@dataclass(frozen=True, eq=False, repr=False)
class Trees(Function, kind="trees", holds_rows=_HOLDS):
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
    smallest_leaf: int | None = field(default=None, kw_only=True, metadata=OPTIONAL)
    """In rows, where that is known."""

    @property
    def is_summarised(self) -> bool:
        return (self.smallest_leaf or 1) >= FEWEST_ROWS

    def __post_init__(self) -> None:
        """Compiled code checks no index, so a damaged file must not reach it."""
        nodes, children = np.arange(len(self.feature)), self.children.numpy()
        edges = np.append(self.roots.numpy(), len(nodes))
        whole = (self.roots, self.feature, self.children)
        shapes = self.feature.shape, self.threshold.shape, children.shape
        if (
            any(each.is_floating_point() for each in whole)
            or shapes != (nodes.shape, nodes.shape, (len(nodes), 2))
            or edges[0] != 0
            or (np.diff(edges) <= 0).any()
            or self.feature.min() < 0
        ):
            raise ValueError("its trees' arrays do not go together")
        ends = edges[1:].repeat(np.diff(edges))
        below = (children > nodes[:, None]) & (children < ends[:, None])
        if not (below.all(1) | (children == 0).all(1)).all():
            raise ValueError("a branch of one of its trees leads out of it or back")

    def __call__(self, x: Tensor) -> Tensor:
        sums = torch.cat([terms.sum(0) for terms in self.terms(x)])
        return linked(sums + self.bias, self.logits)

    def terms(self, x: Tensor) -> Iterator[Tensor]:
        """What each round adds, (rounds, rows, outputs), for some rows at a time."""
        (rounds, each), columns = map(int, self.roots.shape), int(self.values.shape[1])
        for leaves in self._leaves(x, columns):
            leaves = leaves.reshape(rounds, each, -1).transpose(1, 2)
            values = self.values.index_select(0, leaves.flatten()).double()
            yield values.reshape(rounds, -1, each * columns)

    def compact(self) -> Trees:
        """With values in single precision, and without their zeros if that saves room."""
        leaf = (self.children == 0).all(1, keepdim=True)
        values = (self.values * leaf).float()
        if self.roots.shape[1] > 1 or 4 * values.count_nonzero() + 2 * len(values) > values.numel():
            return replace(self, values=values)
        sparse = scipy.sparse.csr_array(values.numpy())
        data, columns, starts = map(torch.tensor, (sparse.data, sparse.indices, sparse.indptr))
        bias = self.bias + torch.zeros(values.shape[1], dtype=self.bias.dtype)
        found = SparseTrees(*self._branches, data, bias, self.logits, columns, starts)
        return replace(found, smallest_leaf=self.smallest_leaf)

    @property
    def _branches(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.roots, self.feature, self.threshold, self.children

    def _leaves(self, x: Tensor, values_a_leaf: int) -> Iterator[Tensor]:
        if needs_gradient(x):
            # Trees are flat almost everywhere, which would only hide them from an attack.
            raise no_gradient("trees")
        rows = _CHUNK_VALUES // (self.roots.numel() * values_a_leaf)
        return (find_leaves(chunk, self) for chunk in chunks_of(x, max(rows, _FEWEST_COMPILED)))

    @cached_property
    def columns_read(self) -> int:
        return int(self.feature.max()) + 1

    @cached_property
    def compiled(self) -> list[Any]:
        """Each tree as scikit-learn holds one, without its values."""
        module, trees = sklearn.tree._tree, []  # noqa: SLF001
        edges = [*self.roots.flatten().tolist(), len(self.feature)]
        nodes = np.zeros(edges[-1], module.NODE_DTYPE)
        nodes["feature"], nodes["threshold"] = self.feature.numpy(), self.threshold.numpy()
        nodes["missing_go_to_left"] = 1
        for start, end in pairwise(edges):
            own, children = nodes[start:end], self.children[start:end].numpy()
            own["left_child"], own["right_child"] = np.where(children, children - start, -1).T
            tree = module.Tree(self.columns_read, np.ones(1, np.intp), 1)
            state = {"nodes": own, "values": np.zeros((len(own), 1, 1))}
            tree.__setstate__(state | {"max_depth": 0, "node_count": len(own)})
            trees.append(tree)
        return trees


@dataclass(frozen=True, eq=False, repr=False)
class SparseTrees(Trees, kind="sparse-trees", holds_rows=_HOLDS):
    """For a forest of many classes, few of which are in any leaf.

    A node's `values` and their `columns` run from its entry in `starts` up to the next.
    """

    columns: Tensor
    starts: Tensor

    def __post_init__(self) -> None:
        super().__post_init__()
        self._matrix.check_format()

    def __call__(self, x: Tensor) -> Tensor:
        if is_exporting():
            return self._dense(x)
        sums = []
        for leaves in self._leaves(x, 1):
            trees, rows = leaves.shape
            parts = np.ones(trees * rows), leaves.T.flatten().numpy(), trees * np.arange(rows + 1)
            reached = scipy.sparse.csr_array(parts, (rows, len(self.feature)))
            sums.append(torch.from_numpy((reached @ self._matrix).toarray()))
        return linked(torch.cat(sums) + self.bias, self.logits)

    @cached_property
    def _matrix(self) -> Any:
        parts = self.values.double().numpy(), self.columns.numpy(), self.starts.numpy()
        return scipy.sparse.csr_array(parts, (len(self.feature), len(self.bias)))

    @cached_property
    def _dense(self) -> Trees:
        values = torch.from_numpy(self._matrix.astype(np.float32).toarray())
        return Trees(*self._branches, values, self.bias, self.logits)


@torch.overrides.wrap_torch_function(lambda x, trees: (x,))
def find_leaves(x: Tensor, trees: Trees) -> Tensor:
    """(trees, rows): the node that each row ends in. Export swaps in an operator of ONNX's."""
    if x.shape[1] < trees.columns_read:
        raise DubitoError("This model's trees read columns that it lacks. Train it again.")
    cells = np.ascontiguousarray(x.detach().numpy(), np.float32)
    if len(cells) < _FEWEST_COMPILED:
        return torch.from_numpy(_walk(cells, trees))
    leaves = np.stack([tree.apply(cells) for tree in trees.compiled])
    return torch.from_numpy(leaves).add_(trees.roots.view(-1, 1))


def _walk(x: np.ndarray, trees: Trees) -> np.ndarray:
    """All the trees at once, a level at a time."""
    feature, threshold = trees.feature.numpy(), trees.threshold.numpy()
    children, cells = trees.children.numpy().ravel(), x.ravel()
    at, firsts = trees.roots.numpy().reshape(-1, 1), np.arange(len(x)) * x.shape[1]
    while True:
        before = at
        for _ in range(4):
            above = cells.take(firsts + feature.take(at)) > threshold.take(at)
            at = np.maximum(children.take(2 * at + above), at)
        if (at == before).all():
            return at


def joined_trees(
    rounds: Sequence[Sequence[tuple[np.ndarray, ...]]],
    bias: Any,
    logits: bool,
    smallest_leaf: int | None,
) -> Trees:
    """From each tree's own features, thresholds, children and values, with a row for each node."""
    feature, threshold, children, values = zip(*(t for part in rounds for t in part), strict=True)
    roots = np.cumsum([0, *map(len, feature)])[:-1]
    moved = [(part + root) * (part > 0) for part, root in zip(children, roots, strict=True)]
    return Trees(
        torch.tensor(roots).view(len(rounds), -1),
        torch.tensor(np.concatenate(feature).astype(np.int32)),
        torch.tensor(rounded_down(np.concatenate(threshold))),
        torch.tensor(np.concatenate(moved).astype(np.int32)),
        torch.tensor(np.concatenate(values)),
        torch.tensor(np.ravel(bias)).double(),
        logits,
        smallest_leaf=smallest_leaf,
    )


def rounded_down(thresholds: np.ndarray) -> np.ndarray:
    """In float32. Every float32 input then falls on the side that it does in float64."""
    near = thresholds.astype(np.float32)
    return np.where(near > thresholds, np.nextafter(near, np.float32(-np.inf)), near)

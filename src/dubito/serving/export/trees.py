"""ONNX's operator for trees."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.errors import DubitoError
from dubito.nets.trees import Trees, rounded_down

# The operator answers in float32, which counts exactly up to here.
_MOST_NODES = 2**24


def leaves_operator(x: Tensor, trees: Trees) -> Tensor:
    """In place of `find_leaves`."""
    if len(trees.feature) > _MOST_NODES:
        raise DubitoError(
            f"Trees of over {_MOST_NODES:,} nodes in all cannot be exported. Grow fewer of them."
        )
    return _Leaves.apply(x, trees).long().T


class _Leaves(torch.autograd.Function):
    """(rows, trees): the node that each row ends in.

    ONNX's operator for trees only finds the leaf, so that their values can stay in float64.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, trees: Trees) -> Tensor:
        # A trace needs only the shape and the type.
        return x.new_zeros(x.shape[0], trees.roots.numel())

    @staticmethod
    def symbolic(graph: Any, x: Any, trees: Trees) -> Any:
        roots, children = trees.roots.numpy().ravel(), trees.children.numpy()
        nodes = np.arange(len(children))
        tree = roots.searchsorted(nodes, "right") - 1
        leaf, start = ~children.any(1), roots[tree]
        below, above = (children - start[:, None]).clip(0).T
        leaves = graph.op(
            "ai.onnx.ml::TreeEnsembleRegressor",
            x,
            n_targets_i=len(roots),
            nodes_treeids_i=tree.tolist(),
            nodes_nodeids_i=(nodes - start).tolist(),
            nodes_featureids_i=trees.feature.tolist(),
            nodes_modes_s=np.where(leaf, "LEAF", "BRANCH_LEQ").tolist(),
            nodes_values_f=rounded_down(trees.threshold.numpy()).tolist(),
            nodes_truenodeids_i=below.tolist(),
            nodes_falsenodeids_i=above.tolist(),
            target_treeids_i=tree[leaf].tolist(),
            target_nodeids_i=(nodes - start)[leaf].tolist(),
            target_ids_i=tree[leaf].tolist(),
            target_weights_f=nodes[leaf].astype(float).tolist(),
        )
        return leaves.setType(x.type().with_sizes([None, len(roots)]))

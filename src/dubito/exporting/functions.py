"""Trees and linear models."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.errors import DubitoError
from dubito.methods.combining.sklearn_conversion import Affine, Function, Trees, UnconvertedSklearn

# The operator answers in float32, which counts exactly up to here.
_MOST_NODES = 2**24


def called(function: Function, x: Tensor) -> Tensor:
    """As calling the function on the flattened rows."""
    if isinstance(function, Trees):
        outputs = terms(function, x).sum(1) + function.bias
    elif isinstance(function, Affine):
        outputs = x.flatten(1).float().double() @ function.weight.T + function.bias
    else:
        name = type(
            function.model if isinstance(function, UnconvertedSklearn) else function
        ).__name__
        raise DubitoError(
            f"The member {name} cannot be exported. Train again without it; scikit-learn's trees, "
            "forests, gradient boosting and linear models can be."
        )
    if not function.logits:
        return outputs
    if outputs.shape[1] == 1:
        outputs = torch.cat([torch.zeros_like(outputs), outputs], 1)
    return outputs.softmax(1)


def terms(trees: Trees, x: Tensor) -> Tensor:
    """(rows, rounds, outputs): what each round adds."""
    if len(trees.feature) > _MOST_NODES:
        raise DubitoError(
            f"Trees of over {_MOST_NODES:,} nodes in all cannot be exported. Grow fewer of them."
        )
    leaves = _Leaves.apply(x.flatten(1).float(), trees).long()
    rounds, each = map(int, trees.roots.shape)
    return trees.values[leaves].reshape(-1, rounds, each * int(trees.values.shape[1]))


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
            nodes_values_f=_rounded_down(trees.threshold.numpy()).tolist(),
            nodes_truenodeids_i=below.tolist(),
            nodes_falsenodeids_i=above.tolist(),
            target_treeids_i=tree[leaf].tolist(),
            target_nodeids_i=(nodes - start)[leaf].tolist(),
            target_ids_i=tree[leaf].tolist(),
            target_weights_f=nodes[leaf].astype(float).tolist(),
        )
        return leaves.setType(x.type().with_sizes([None, len(roots)]))


def _rounded_down(thresholds: np.ndarray) -> np.ndarray:
    """In float32. Every float32 input then falls on the side that it does in float64."""
    near = thresholds.astype(np.float32)
    return np.where(near > thresholds, np.nextafter(near, np.float32(-np.inf)), near)

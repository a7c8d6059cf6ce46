"""Adam, AdamW and SGD over a runner's tensors, as one fused call a step."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from dubito.core.plan import Optimizer
from dubito.engine.member import Member
from dubito.engine.runner import Leaf


class FusedOptimizer:
    """Applies torch's functional optimisers, which spare a small network most of a step's cost.

    Each member's `moments` become views of the state here, so they go on with the member.
    """

    def __init__(self, settings: Optimizer, leaves: list[Leaf], members: Sequence[Member]) -> None:
        self.settings, self.leaves, self.members = settings, leaves, len(members)
        self.tensors = [leaf.tensor for leaf in leaves]
        self.fused = all(tensor.is_floating_point() for tensor in self.tensors)
        kinds = ("momentum",) if settings.name == "sgd" else ("mean", "square", "steps")
        self.state = [[_adopt(leaf, kind, members) for leaf in leaves] for kind in kinds]

    def update(self, backward: Callable[[], Tensor], lr: Any) -> None:
        """Take gradients by `backward` and apply them. The rate may be a tensor on the device."""
        backward()
        self._step(lr)

    @torch.no_grad()
    def _step(self, lr: Any) -> None:
        settings, tensors, state = self.settings, self.tensors, self.state
        if settings.clip is not None:
            clip_each_member(self.leaves, self.members, settings.clip)
        grads = [tensor.grad for tensor in tensors]
        if any(grad is None for grad in grads):
            used = [i for i, grad in enumerate(grads) if grad is not None]
            tensors, state = [tensors[i] for i in used], [[s[i] for i in used] for s in state]
        dense = [_dense(grad) for grad in grads if grad is not None]
        decay = float(settings.weight_decay)
        if settings.name == "sgd":
            sgd(
                tensors,
                dense,
                [*state[0]],
                fused=self.fused,
                lr=lr,
                weight_decay=decay,
                momentum=float(settings.momentum),
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )
        else:
            adam(
                tensors,
                dense,
                state[0],
                state[1],
                [],
                state[2],
                fused=self.fused,
                decoupled_weight_decay=settings.name == "adamw",
                lr=lr,
                weight_decay=decay,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )
        for tensor in tensors:
            tensor.grad = None


@torch.no_grad()
def clip_each_member(leaves: list[Leaf], members: int, limit: float) -> None:
    """Scale each member's gradient down to the limit, by that member's own norm."""
    parts = []
    for leaf in leaves:
        if leaf.tensor.grad is not None:
            grad = leaf.tensor.grad = _dense(leaf.tensor.grad)
            span = slice(leaf.members.start, leaf.members.stop)
            # The last axis keeps a parameter that is a single number from having none.
            parts.append((span, (grad if leaf.stacked else grad[None])[..., None]))
    squares = torch.zeros(members, device=leaves[0].tensor.device, dtype=torch.float32)
    for span, grad in parts:
        squares[span] += torch.linalg.vector_norm(grad, dim=tuple(range(1, grad.ndim))) ** 2
    factors = (limit / (squares.sqrt() + 1e-6)).clamp(max=1)
    for span, grad in parts:
        grad.mul_(factors[span].view(-1, *[1] * (grad.ndim - 1)))


def _dense(grad: Tensor) -> Tensor:
    return grad.to_dense() if grad.is_sparse else grad


def _adopt(leaf: Leaf, kind: str, members: Sequence[Member]) -> Tensor:
    """One piece of state for a leaf, starting from whatever its members already have."""
    if kind == "steps":
        whole = torch.zeros((), dtype=torch.float32, device=leaf.tensor.device)
        views: Sequence[Tensor] = [whole] * len(leaf.members)
    else:
        whole = torch.zeros_like(leaf.tensor)
        views = leaf.each(whole)
    for place, view in zip(leaf.members, views, strict=True):
        moments, key = members[place].moments, f"{kind}/{leaf.name}"
        if key in moments:
            view.copy_(moments[key])
        moments[key] = view
    return whole

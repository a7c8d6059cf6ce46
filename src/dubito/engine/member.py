"""One member's state during training."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from dubito.engine.runner import copy_tensors, set_tensors
from dubito.engine.schedulers import Schedulers


@dataclass(eq=False)
class Member:
    """Everything that belongs to one member, whichever stack or process it trains in.

    Shuffles and dropout masks follow from the seed and the epoch, so between epochs there is no
    other random state to keep.
    """

    index: int
    seed: int
    module: nn.Module
    generator: torch.Generator
    moments: dict[str, Tensor] = field(default_factory=dict)
    """The built-in optimiser's state."""
    optimizers: list[torch.optim.Optimizer] = field(default_factory=list)
    """torch's, where the user gave an optimiser or a scheduler."""
    schedulers: Schedulers = field(default_factory=Schedulers)
    memory: dict[str, Tensor] = field(default_factory=dict)
    """The collectors' state."""
    curves: dict[str, list[float]] = field(default_factory=dict)
    first_loss: float | None = None
    point_outputs: Tensor | None = None
    """Its latest answers on the validation rows."""
    best: dict[str, Tensor] | None = None
    best_loss: float = math.inf
    waited: int = 0
    stopped: bool = False

    def log(self, curve: str, value: float) -> None:
        """Add an epoch to a curve."""
        if not self.stopped:
            self.curves.setdefault(curve, []).append(value)

    def update_early_stopping(self, loss: float, patience: int) -> None:
        """Keep the best weights so far, and stop after `patience` epochs without better ones."""
        if self.stopped:
            return
        if loss < self.best_loss:
            self.best, self.best_loss, self.waited = copy_tensors(self.module), loss, 0
        else:
            self.waited += 1
            self.stopped = self.waited >= patience

    def has_diverged(self) -> bool:
        """Whether the last epoch's loss is not finite, or has grown a millionfold."""
        limit = 1e6 * max(1.0, abs(self.first_loss or 0.0))
        return not self.stopped and not abs(self.curves["loss"][-1]) < limit

    def has_learned(self) -> bool:
        """Whether it has kept weights that do better than it did at the start."""
        return self.first_loss is not None and self.best_loss < self.first_loss

    def weights(self) -> dict[str, Tensor]:
        """The best weights where it stops early, else the last."""
        return self.best or copy_tensors(self.module)

    def state(self) -> dict[str, Any]:
        """What a checkpoint needs. Frozen parameters follow from the seed."""
        frozen = {name for name, p in self.module.named_parameters() if not p.requires_grad}
        state = {key: getattr(self, name) for key, name in _STORED.items()}
        for key, tensors in (("weights", copy_tensors(self.module)), ("best", self.best or {})):
            state[key] = {name: t for name, t in tensors.items() if name not in frozen}
        if self.optimizers:
            state["optimizers"] = [_stored(each.state_dict()) for each in self.optimizers]
        return state

    def restore(self, state: dict[str, Any]) -> None:
        """The reverse of `state`."""
        vars(self).update({name: state[key] for key, name in _STORED.items()})
        self.curves = {name: list(values) for name, values in self.curves.items()}
        self.memory = {name: t.to(self.generator.device) for name, t in self.memory.items()}
        fresh = copy_tensors(self.module)
        self.best = fresh | state["best"] if state["best"] else None
        set_tensors(self.module, fresh | state["weights"])
        self.schedulers.catch_up(self.curves)
        for optimizer, stored in zip(self.optimizers, state.get("optimizers", ()), strict=True):
            groups = zip(optimizer.state_dict()["param_groups"], stored["groups"], strict=True)
            each = {int(place): _with_lists(kept) for place, kept in stored["state"].items()}
            optimizer.load_state_dict({"state": each, "param_groups": [a | b for a, b in groups]})


def _stored(state: dict[str, Any]) -> dict[str, Any]:
    """An optimiser's state with only the numbers of its groups, since some count steps there."""
    groups = [
        {key: value for key, value in group.items() if isinstance(value, int | float | Tensor)}
        for group in state["param_groups"]
    ]
    return {"state": {str(place): each for place, each in state["state"].items()}, "groups": groups}


def _with_lists(value: Any) -> Any:
    """A file gives back tuples, to which an optimiser could not append."""
    if isinstance(value, dict):
        return {key: _with_lists(each) for key, each in value.items()}
    return [*map(_with_lists, value)] if isinstance(value, tuple) else value


# From the names in a checkpoint to the attributes.
_STORED = {
    name: name for name in "moments memory curves first_loss best_loss waited stopped".split()
}
_STORED["votes"] = "point_outputs"

"""A user's own torch optimisers, one set for each member, over a stack or not."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from dubito.core.architecture import Architecture
from dubito.core.plan import Plan
from dubito.engine.member import Member
from dubito.engine.optimizer import clip_each_member
from dubito.engine.runner import Leaf
from dubito.errors import DubitoError
from dubito.storage.records import walk

_EXAMPLE = "optimizer=lambda module: torch.optim.AdamW(module.parameters(), lr=0.001)"


class OwnOptimizers:
    """Steps each member's optimisers. Its parameters are views of any stack, which so follows."""

    def __init__(self, clip: float | None, leaves: list[Leaf], members: Sequence[Member]) -> None:
        self.clip, self.leaves, self.members = clip, leaves, len(members)
        self.optimizers = [each for member in members for each in member.optimizers]
        named = [dict(member.module.named_parameters()) for member in members]
        self.stacked = [
            (leaf.tensor, [named[place][leaf.name] for place in leaf.members])
            for leaf in leaves
            if leaf.stacked
        ]
        self.needs_closure = any(map(_needs_closure, self.optimizers))

    def update(self, backward: Callable[[], Tensor], factor: Any) -> None:
        """Take gradients by `backward` and apply them, with every group's rate times `factor`."""

        def gradients() -> Any:
            self._clear()
            objective = backward()
            if self.clip is not None:
                clip_each_member(self.leaves, self.members, self.clip)
            for stack, parameters in self.stacked:
                for place, parameter in enumerate(parameters if stack.grad is not None else ()):
                    parameter.grad = stack.grad[place]  # type: ignore[index]
            return objective

        if not self.needs_closure:
            gradients()
        for optimizer in self.optimizers:
            with _at_rate(optimizer, factor):
                optimizer.step(*[gradients] * self.needs_closure)
        self._clear()
        self._rejoin()

    def _clear(self) -> None:
        for leaf in self.leaves:
            leaf.tensor.grad = None
        for _, parameters in self.stacked:
            for parameter in parameters:
                parameter.grad = None

    def _rejoin(self) -> None:
        """An optimiser that assigns `data` anew has cut a parameter off from its stack."""
        for stack, parameters in self.stacked:
            for view, parameter in zip(stack.data, parameters, strict=True):
                if parameter.data_ptr() != view.data_ptr():
                    parameter.data = view.copy_(parameter.data)


def make_optimizers(plan: Plan, module: nn.Module) -> list[Optimizer]:
    """What the user's function gives for a member, or nothing if the plan has no such function.

    It is given the user's network, wherever a method has put that. Parameters that the method has
    added, such as a gate's, join one of its optimisers.
    """
    if (make := plan.optimizer.make) is None:
        return []
    networks, optimizers = _networks_in(module, plan.architecture), list[Optimizer]()
    taken: set[int] = set()
    for network in networks:
        made = _made(make, network)
        # Members of a BatchEnsemble share weights, which must step only once.
        for group in (group for each in made for group in each.param_groups):
            group["params"][:] = [p for p in group["params"] if id(p) not in taken]
        taken |= set(map(id, network.parameters()))
        optimizers += made
    named = module.named_parameters()
    if added := {name: p for name, p in named if p.requires_grad and id(p) not in taken}:
        _add(added, optimizers)
    return optimizers


def _add(added: dict[str, nn.Parameter], optimizers: list[Optimizer]) -> None:
    """To an optimiser that takes vectors too, as Muon and SparseAdam need not; or else to Adam."""
    for optimizer in optimizers:
        groups = optimizer.param_groups
        if _needs_closure(optimizer):
            groups[0]["params"].extend(added.values())  # L-BFGS allows only one group.
            return
        if any(p.ndim == 1 for group in groups for p in group["params"]):
            named = "param_names" in groups[0]
            optimizer.add_param_group({"params": [*(added.items() if named else added.values())]})
            return
    optimizers.append(torch.optim.Adam(added.values()))


def why_unstackable(plan: Plan, member: Member) -> str | None:
    """Why a member's optimisers need it to run alone, if they do."""
    if any(map(_needs_closure, member.optimizers)):
        if plan.penalty or len(member.optimizers) > 1:
            raise DubitoError(
                "An optimiser that takes a closure, such as LBFGS, must have a member's whole loss "
                "to itself. Use another optimiser, or method='ensemble'."
            )
        return "the optimiser runs each member's forward pass again, through a closure"
    if member.optimizers and any(getattr(m, "sparse", 0) is True for m in member.module.modules()):
        return "the optimiser is given sparse gradients, which a stack does not have"
    return None


def settings_of(plan: Plan, module: nn.Module) -> list[Any]:
    """The optimisers' classes and groups, for a checkpoint to know them by."""
    names = {id(parameter): name for name, parameter in module.named_parameters()}
    return [
        (type(each).__name__, [names[id(p)] for p in group["params"]], _options(group))
        for each in make_optimizers(plan, module)
        for group in each.param_groups
    ]


def _options(group: dict[str, Any]) -> list[tuple[str, Any]]:
    # Only those that are set, since a release of torch may add others.
    return sorted((key, v) for key, v in group.items() if key != "params" and v)


def _networks_in(module: nn.Module, architecture: Architecture) -> list[nn.Module]:
    """The parts of a module that the user's own architecture has built."""
    inner = next(a for a in walk(architecture, Architecture) if len([*walk(a, Architecture)]) == 1)
    if inner is architecture:
        return [module]

    def outline(part: nn.Module) -> tuple[str, list[str]]:
        return type(part).__name__, [name for name, _ in part.named_parameters()]

    wanted = outline(inner.build(0))
    return [part for part in module.modules() if outline(part) == wanted] or [module]


def _made(make: Callable[[nn.Module], Any], network: nn.Module) -> list[Optimizer]:
    try:
        made = make(network)
    except (TypeError, ValueError, AttributeError, LookupError) as error:
        raise DubitoError(
            f"The optimiser cannot be made: {error}. The function is given a member's module, as "
            f"in {_EXAMPLE}."
        ) from error
    optimizers = list(made) if isinstance(made, list | tuple) and made else [made]
    for optimizer in optimizers:
        if isinstance(optimizer, torch.optim.lr_scheduler.LRScheduler):
            raise DubitoError(
                "optimizer(module) returned a scheduler. Return the optimiser alone, and give "
                "schedule=, which scales every group's rate."
            )
        if not isinstance(optimizer, Optimizer):
            raise DubitoError(
                f"optimizer(module) returned a {type(optimizer).__name__}. Return a torch "
                f"optimiser, as in {_EXAMPLE}."
            )
        own = set(map(id, network.parameters()))
        if any(id(p) not in own for group in optimizer.param_groups for p in group["params"]):
            raise DubitoError(
                "The optimiser holds parameters of another module than the one it was given. Each "
                f"member is a module of its own, so take them from the argument, as in {_EXAMPLE}."
            )
    return optimizers


def _needs_closure(optimizer: Optimizer) -> bool:
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


@contextmanager
def _at_rate(optimizer: Optimizer, factor: float) -> Iterator[None]:
    groups = [g for g in optimizer.param_groups if factor != 1 and g.get("lr") is not None]
    rates = [group["lr"] for group in groups]
    for group in groups:
        group["lr"] = group["lr"] * factor
    yield
    for group, rate in zip(groups, rates, strict=True):
        group["lr"] = rate

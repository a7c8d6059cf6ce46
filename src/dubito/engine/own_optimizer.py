"""torch's optimisers, one set for each member, over a stack or not."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils._pytree import tree_leaves

from dubito.core.architecture import Architecture
from dubito.core.plan import Optimizer as Rule
from dubito.core.plan import Plan
from dubito.engine.member import Member
from dubito.engine.optimizer import clip_each_member
from dubito.engine.runner import Leaf
from dubito.engine.schedulers import Schedulers
from dubito.errors import DubitoError
from dubito.storage.records import walk

_EXAMPLE = "optimizer=lambda module: torch.optim.AdamW(module.parameters(), lr=0.001)"


class OwnOptimizers:
    """Steps each member's optimisers. Its parameters are views of any stack, which so follows."""

    def __init__(self, rule: Rule, leaves: list[Leaf], members: Sequence[Member]) -> None:
        self.clip, self.leaves, self.members = rule.clip, leaves, len(members)
        self.given_rate = 1.0 if rule.make else rule.lr
        """That part of the plan's rate which the optimisers already hold."""
        self.optimizers = [each for member in members for each in member.optimizers]
        named = [dict(member.module.named_parameters()) for member in members]
        self.stacked = [
            (leaf.tensor, [named[place][leaf.name] for place in leaf.members])
            for leaf in leaves
            if leaf.stacked
        ]
        self.needs_closure = any(map(_needs_closure, self.optimizers))

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """For an epoch. A schedule-free optimiser then puts its averaged weights in place."""
        self._switch("train")
        yield
        self._switch("eval")

    def _switch(self, mode: str) -> None:
        for optimizer in self.optimizers:
            if callable(switch := getattr(optimizer, mode, None)):
                switch()
        self._rejoin()

    def update(self, backward: Callable[[], Tensor], rate: Any) -> None:
        """Take gradients by `backward` and apply them. The plan's rate scales every group's."""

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
            with _at_rate(optimizer, rate / self.given_rate):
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


def make_optimizers(plan: Plan, module: nn.Module, rows: int) -> tuple[list[Optimizer], Schedulers]:
    """A member's, for so many training rows. Nothing if one update serves all members."""
    rule, length = plan.optimizer, (plan.epochs, len(plan.batch_sizes(rows)))
    if not rule.is_torchs:
        return [], Schedulers()
    optimizers, schedulers = _own(plan, module) if rule.make else ([_named(rule, module)], [])
    if rule.scheduler and schedulers:
        raise DubitoError("optimizer(module) returns a scheduler already. Leave schedule out.")
    if rule.scheduler:
        schedulers = [rule.scheduler(optimizer, *length) for optimizer in optimizers]
    count_steps = bool(rule.scheduler and rule.scheduler.counts_steps)
    return optimizers, Schedulers(schedulers, *length, count_steps)


def _named(rule: Rule, module: nn.Module) -> Optimizer:
    parameters = [each for each in module.parameters() if each.requires_grad]
    if rule.name == "sgd":
        return torch.optim.SGD(parameters, rule.lr, rule.momentum, weight_decay=rule.weight_decay)
    kind = torch.optim.AdamW if rule.name == "adamw" else torch.optim.Adam
    return kind(parameters, rule.lr, weight_decay=rule.weight_decay)


def _own(plan: Plan, module: nn.Module) -> tuple[list[Optimizer], list[LRScheduler]]:
    """The user's function is given the user's network, wherever a method has put that.

    Parameters that the method has added, such as a gate's, join one of its optimisers.
    """
    assert plan.optimizer.make
    optimizers, schedulers, taken = list[Optimizer](), list[LRScheduler](), set[int]()
    for network in _networks_in(module, plan.architecture):
        made, scheduled = _made(plan.optimizer.make, network)
        # Members of a BatchEnsemble share weights, which must step only once.
        for group in (group for each in made for group in each.param_groups):
            group["params"][:] = [p for p in group["params"] if id(p) not in taken]
        taken |= set(map(id, network.parameters()))
        optimizers += made
        schedulers += scheduled
    named = module.named_parameters()
    if added := {name: p for name, p in named if p.requires_grad and id(p) not in taken}:
        # A scheduler that is made already would not know a new group.
        free = [each for each in optimizers if all(s.optimizer is not each for s in schedulers)]
        optimizers += [] if _joined(added, free) else [torch.optim.Adam(added.values())]
    return optimizers, schedulers


def _joined(added: dict[str, nn.Parameter], optimizers: list[Optimizer]) -> bool:
    """Add them to any optimiser that takes vectors too, as Muon and SparseAdam need not."""
    for optimizer in optimizers:
        groups = optimizer.param_groups
        if _needs_closure(optimizer):
            groups[0]["params"].extend(added.values())  # L-BFGS allows only one group.
            return True
        if any(p.ndim == 1 for group in groups for p in group["params"]):
            named = "param_names" in groups[0]
            optimizer.add_param_group({"params": [*(added.items() if named else added.values())]})
            return True
    return False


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


def settings_of(plan: Plan, module: nn.Module, rows: int) -> list[Any]:
    """The optimisers' classes and groups, and any schedulers' rates, for a checkpoint to know."""
    names = {id(parameter): name for name, parameter in module.named_parameters()}
    optimizers, schedulers = make_optimizers(plan, module, rows)
    found: list[Any] = [
        (type(each).__name__, [names[id(p)] for p in group["params"]], _options(group))
        for each in optimizers
        for group in each.param_groups
    ]
    for epoch in range(plan.epochs if schedulers.each else 0):
        schedulers.catch_up({"loss": [1.0] * (epoch + 1)}, epoch)
        found.append([f"{float(each.param_groups[0]['lr']):.6g}" for each in optimizers])
    return found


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


def _made(
    make: Callable[[nn.Module], Any], network: nn.Module
) -> tuple[list[Optimizer], list[LRScheduler]]:
    try:
        made = make(network)
    except (TypeError, ValueError, AttributeError, LookupError) as error:
        raise DubitoError(
            f"The optimiser cannot be made: {error}. The function is given a member's module, as "
            f"in {_EXAMPLE}."
        ) from error
    parts = tree_leaves(made) or [made]
    schedulers = [each for each in parts if isinstance(each, LRScheduler)]
    stepped = (part.optimizer if isinstance(part, LRScheduler) else part for part in parts)
    optimizers = list({id(each): each for each in stepped}.values())
    for optimizer in optimizers:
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
    return optimizers, schedulers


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

"""BatchEnsemble.

Members share every weight matrix W, and member m uses W ⊙ r_m·s_mᵀ, with a vector over the outputs
and one over the inputs. So M members take little more room than one.

Source: Wen, Tran and Ba 2020 (https://arxiv.org/abs/2002.06715). Every member sees the whole batch
and has its own biases and batch statistics, and the factors learn at the same rate as W. The
product is formed on the weights, not on the activations, so that any module will do. That saves
room but no time.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from dubito.core.architecture import Architecture, Wrapper, weights_under
from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.method import Method
from dubito.core.plan import Plan
from dubito.engine.execution import Composite, ExecutionPlan
from dubito.engine.networks import Networks
from dubito.engine.submodules import SubmoduleStack
from dubito.errors import check_count, check_number
from dubito.methods.diversity.base import check_uncoupled
from dubito.methods.single import Single
from dubito.nets.reweighted import Reweighted, matrices
from dubito.nets.user.copies import copy_module
from dubito.storage.identity import checkpoint_tag
from dubito.storage.records import UNSTORED
from dubito.uncertainty.likelihoods.base import Likelihood, PartsHead


@dataclass(frozen=True)
class BatchEnsemble(Method):
    """An ensemble whose members share their weights but for rank-one factors.

    Parameters
    ----------
    members : int
        How many members there are; at least 2.
    spread : float or None
        The factors start normal around 1, with this standard deviation. None starts them as random
        signs or, from a trained network, which signs would undo, takes 0.1.
    """

    members: int = 5
    spread: float | None = None

    name = "batch-ensemble"
    takes_several_targets = True

    def __post_init__(self) -> None:
        check_count("members", self.members, 2)
        if self.spread is not None:
            check_number("spread", self.spread, ends="()")

    def fit(self, plan: Plan, data: Data) -> Fitted:
        check_uncoupled(plan, self.name)
        spread = self.spread or (0.1 if plan.architecture.is_trained else None)
        member = RankOne(plan.architecture, matrices(plan.architecture, self.name), spread)
        rows = min(plan.batch_size, len(data.train))
        network = _AllMembers(member, self.members, plan.likelihood, rows, plan.runtime.execution)
        head = _MeanOfMembers(plan.likelihood, plan.own_loss)
        plan = replace(plan, architecture=network, head=head)
        return network.split(Single().fit(plan, data))


@checkpoint_tag("RankOne")
@dataclass(frozen=True, eq=False)
class RankOne(Wrapper, kind="rank-one", holds_rows=False):
    """One member: the network, with factors on the named weights."""

    names: tuple[str, ...]
    spread: float | None

    def create(self, seed: int) -> _RankOneModule:
        return _RankOneModule(self.base.build(seed), self.names, self.spread)

    def unwrapped(self, weights: Mapping[str, Tensor]) -> tuple[Architecture, dict[str, Tensor]]:
        inner = weights_under("net.", weights)
        for index, name in enumerate(self.names):
            inner[name] = inner[name] * (weights[f"r.{index}"] * weights[f"s.{index}"])
        return self.base, inner


@checkpoint_tag("_Factored")
class _RankOneModule(Reweighted):
    def __init__(self, net: nn.Module, names: tuple[str, ...], spread: float | None) -> None:
        super().__init__(net, names)

        def factors(weight: Tensor, axis: int) -> Tensor:
            shape = [side if i == axis else 1 for i, side in enumerate(weight.shape)]
            draws = torch.randn(shape, dtype=weight.dtype)
            return draws.sign() if spread is None else 1 + spread * draws

        self.r = nn.ParameterList(factors(weight, 0) for weight in self.originals())
        self.s = nn.ParameterList(factors(weight, 1) for weight in self.originals())

    def changed(self, index: int, weight: Tensor) -> Tensor:
        return weight * (self.r[index] * self.s[index])


@checkpoint_tag("_Bundle")
@dataclass(frozen=True, eq=False)
class _AllMembers(Architecture):
    """All members as one network for the training loop. Outputs are (rows, members, width)."""

    member: RankOne
    count: int
    likelihood: Likelihood
    rows: int
    execution: str = field(metadata=UNSTORED)

    def create(self, seed: int) -> nn.Module:
        net, names = self.member.base.build(seed), self.member.names
        layers = {name.rpartition(".")[0] for name in names}
        # All that a member has to itself is the biases beside those weights, and its buffers.
        shared = {
            id(p): p
            for name, p in net.named_parameters()
            if name in names or not p.requires_grad or name.rpartition(".")[0] not in layers
        }
        copies = [copy_module(net, dict(shared)) for _ in range(self.count)]
        members = [_RankOneModule(copy, names, self.member.spread) for copy in copies]
        return _AllMembersModule(members, self)

    def split(self, trained: Networks) -> Networks:
        """The members as networks of their own, which hold the very same shared tensors."""
        # A shared tensor is listed once, under the first member.
        each = [
            weights_under("members.0.", w) | weights_under(f"members.{index}.", w)
            for w in trained.weights
            for index in range(self.count)
        ]
        seeds = tuple(seed for seed in trained.seeds for _ in range(self.count))
        return replace(trained, architecture=self.member, seeds=seeds, weights=tuple(each))


@checkpoint_tag("_SideBySide")
class _AllMembersModule(Composite):
    def __init__(self, members: list[_RankOneModule], network: _AllMembers) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.run = SubmoduleStack(members, network.likelihood.read, network.execution, network.rows)

    def execution_plan(self, sample: Tensor, training: bool) -> ExecutionPlan:
        return self.run.execution_plan(sample, training)

    def forward(self, x: Tensor) -> Tensor:
        return self.run(x, self.training).transpose(0, 1)


@checkpoint_tag("_Each")
@dataclass(frozen=True, eq=False)
class _MeanOfMembers(PartsHead):
    """Reads the outputs of `_AllMembers`. Its loss is the members' mean."""

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.part_nll(outputs, y).mean(2)

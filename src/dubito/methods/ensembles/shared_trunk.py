"""Members that share a network's first layers, the trunk, and each have the rest, a head.

The trunk runs once for all, so with two thirds of the arithmetic in it, five members cost 2.3
networks. Each head learns from its own loss, as a member of an ensemble does, and all see the same
batches. The trunk's gradient is the sum of theirs over √members. The heads pull it in different
directions, so under SGD their mean would leave it undertrained.

Source: Lee, Purushwalkam, Cogswell, Crandall and Batra 2015 (https://arxiv.org/abs/1511.06314).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from dubito.core.architecture import Architecture, weights_under
from dubito.core.data import Data
from dubito.core.fitted import Fitted, pooled
from dubito.core.method import Method
from dubito.core.plan import Plan, Step
from dubito.core.seeds import generator, member_seed
from dubito.core.tensor_batch import InputBatch
from dubito.engine.execution import SAMPLE_ROWS, Composite, ExecutionPlan
from dubito.engine.networks import Networks
from dubito.engine.runner import tensors_of
from dubito.engine.trunk import Branches
from dubito.errors import DubitoError, check_count, check_number
from dubito.methods.single import Single
from dubito.nets.anatomy import trial_module
from dubito.nets.cut import Cut, find_cut
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.likelihoods.base import Likelihood, PartsHead

_USUAL_MEMBERS = 5
_ROWS_AT_ONCE = 64
_ROWS_FOR_A_TRAINED_NETWORK = 0.7


@dataclass(frozen=True)
class SharedTrunk(Method):
    """An ensemble whose members share their first layers, for about half of the time.

    Parameters
    ----------
    members : int or None
        How many members there are; at least 2. None is five or, as the base of a penalty such as
        `pairwise-ce`, that penalty's members.
    cut : str, float or None
        The name of the first submodule that each member has to itself, or the trunk's share of the
        network's arithmetic. None shares about two thirds.
    rows : float or None
        The share of the rows that each head learns from. None is all of them or, for a trained
        network, whose heads start alike and would stay so, 0.7.

    Examples
    --------
    >>> from dubito.methods import PairwiseCE
    >>> print(PairwiseCE(SharedTrunk(cut="layer3")))
    pairwise-ce(shared-trunk(cut=layer3))
    """

    members: int | None = None
    cut: str | float | None = None
    rows: float | None = None

    name = "shared-trunk"
    takes_several_targets = True

    def __post_init__(self) -> None:
        if isinstance(self.members, Method):
            raise DubitoError(f"Put shared-trunk inside, as in {self.members.name}(shared-trunk).")
        if self.members is not None:
            check_count("members", self.members, 2)
        if self.rows is not None:
            check_number("rows", self.rows, 0, 1, "(]")
        if type(self.cut) is int:  # The name of a part of a Sequential.
            object.__setattr__(self, "cut", str(self.cut))
        if not isinstance(self.cut, str | None):
            check_number("cut, unless it names a submodule,", self.cut, 0, 1, "()")

    def fit(self, plan: Plan, data: Data) -> Fitted:
        if plan.penalty:
            count = self.members or len(plan.seeds)
            if len(plan.seeds) % count:
                raise DubitoError(
                    f"The penalty has {len(plan.seeds)} members, and shared-trunk {count}. Give "
                    "members to the penalty alone."
                )
            plan = plan.only(torch.arange(0, len(plan.seeds), count))
        else:
            count = self.members or _USUAL_MEMBERS
        sample = data.train.head(SAMPLE_ROWS)
        cut = find_cut(plan.architecture, sample, self.cut)
        network = _Branched(plan.architecture, count, cut, plan.likelihood).tried_on(sample)
        head = _Heads(plan.likelihood, plan.own_loss, plan.criterion)
        plan = replace(
            plan,
            architecture=network,
            head=head,
            loss=_EachHeadsLoss(plan.loss, self._row_weights(plan, count, len(data.train))),
            penalty=plan.penalty and _AmongHeads(plan.penalty),
            criterion=None,
        )
        return pooled(network.split(Single().fit(plan, data)))

    def _row_weights(self, plan: Plan, count: int, rows: int) -> Tensor | None:
        share = self.rows or (_ROWS_FOR_A_TRAINED_NETWORK if plan.architecture.is_trained else 1)
        if share == 1:
            return None
        draws = torch.rand(count, rows, generator=generator(plan.seeds[0], "heads' rows"))
        return ((draws < share) / share).float().to(plan.runtime.device)


@checkpoint_tag("Branched")
@dataclass(frozen=True, eq=False)
class _Branched(Architecture):
    """All members as one network for the training loop. Outputs are (rows, members, width)."""

    member: Architecture
    count: int
    cut: Cut
    likelihood: Likelihood
    channels_last: bool = False

    def create(self, seed: int) -> _BranchedModule:
        first, *others = map(self.member.build, self._seeds(seed))
        trunk = tensors_of(first)
        for other in others:
            _tie(other, {name: trunk[name] for name in self.cut.trunk})
        for name in self.cut.trunk:
            if trunk[name].requires_grad:
                trunk[name].register_hook(partial(torch.div, other=self.count**0.5))
        return _BranchedModule([first, *others], self)

    def tried_on(self, sample: InputBatch) -> _Branched:
        """In the layout that suits it, or an error if its trunk cannot run once for all."""
        with trial_module(self, sample) as module:
            members, read = list(module.get_submodule("members").children()), self.likelihood.read
            shared = Branches.verified(members, self.cut.trunk, read, sample)
            if shared and _gives_the_same_gradients(shared, sample):
                return replace(self, channels_last=shared.channels_last)
        raise DubitoError(
            f"The layers before {self.cut.layer!r} cannot be shared: they draw from Python's "
            "generators, are scripted, or have a custom backward. Name an earlier cut, or use "
            "method='ensemble'."
        )

    def split(self, trained: Networks) -> list[Fitted]:
        """For each trunk, its members as plain networks that hold the very same tensors."""
        found: list[Fitted] = []
        for seed, weights in zip(trained.seeds, trained.weights, strict=True):
            first = weights_under("members.0.", weights)
            trunk = {name: first[name] for name in self.cut.trunk}
            each = [weights_under(f"members.{i}.", weights) | trunk for i in range(self.count)]
            members = replace(trained, seeds=self._seeds(seed), weights=tuple(each), collected=())
            found.append(replace(members, architecture=self.member, trunk=self.cut.trunk))
        return found

    def _seeds(self, seed: int) -> tuple[int, ...]:
        return tuple(member_seed(seed, index) for index in range(self.count))


def _tie(module: nn.Module, tensors: dict[str, Tensor]) -> None:
    """Put these in place of its own, under every name that those have."""
    own = tensors_of(module)
    tied = {id(own[name]): tensor for name, tensor in tensors.items()}
    for part in module.modules():
        for name, tensor in [*part.named_parameters(recurse=False), *part.named_buffers("", False)]:
            if id(tensor) in tied:
                setattr(part, name, tied[id(tensor)])


def _gives_the_same_gradients(shared: Branches, x: InputBatch) -> bool:
    """For the last member's outputs, in the weights that it shares with the first."""
    last = shared.modules[-1]
    weights = [parameter for parameter in last.parameters() if parameter.requires_grad]

    def gradient(outputs: Tensor) -> Tensor:
        each = torch.autograd.grad(outputs.square().sum(), weights, materialize_grads=True)
        return torch.cat([part.to_dense().flatten() for part in each])

    expected = gradient(shared.read(last(x.clone())))
    try:
        return bool((gradient(shared(x)[-1]) - expected).norm() <= 0.05 * expected.norm())
    except RuntimeError:
        return False


@checkpoint_tag("BranchedModule")
class _BranchedModule(Composite):
    def __init__(self, members: list[nn.Module], network: _Branched) -> None:
        super().__init__()
        self.members, self.cut = nn.ModuleList(members), network.cut
        self.run = Branches(members, self.cut.trunk, network.likelihood.read, network.channels_last)

    def execution_plan(self, sample: InputBatch, training: bool) -> ExecutionPlan:
        reason = (
            f"the members share the {self.cut.share:.0%} of the arithmetic before "
            f"{self.cut.layer!r}, which runs once a batch"
        )
        return ExecutionPlan("loop", reason, chunk=_ROWS_AT_ONCE)

    def forward(self, x: InputBatch) -> Tensor:
        return self.run(x).transpose(0, 1)


@checkpoint_tag("HeadsOfATrunk")
@dataclass(frozen=True, eq=False)
class _Heads(PartsHead):
    """Reads the outputs of `_Branched`."""

    criterion: Callable[[Tensor], Tensor] | None = None

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        losses = _as_members(self.part_nll(outputs, y))
        losses = self.criterion(losses) if self.criterion else losses
        return losses.unflatten(0, (len(outputs), -1)).mean(1)

    def point_outputs(self, outputs: Tensor) -> Tensor:
        return self.base.point_outputs(_as_members(outputs)).unflatten(0, (len(outputs), -1))


def _as_members(values: Tensor) -> Tensor:
    """From (trunks, rows, heads, ...) to (members, rows, ...)."""
    return values.transpose(1, 2).flatten(0, 1)


def _for_each_head(step: Step) -> Step:
    """As a loss or a penalty would see separate members. Those of a trunk have one input."""
    heads, count = step.likelihood, step.outputs.shape[2]
    assert isinstance(heads, _Heads)

    def repeated(values: Tensor | None) -> Tensor | None:
        return None if values is None else values.repeat_interleave(count, 0)

    return step._replace(
        y=step.y.repeat_interleave(count, 0),
        outputs=_as_members(step.outputs),
        likelihood=heads.base,
        forward=lambda *given, **options: _as_members(step.forward(*given, **options)),
        everyone=lambda values: step.everyone(values.unflatten(0, (-1, count))).flatten(0, 1),
        weight=repeated(step.weight),
        soft_labels=repeated(step.soft_labels),
        own_loss=heads.own_loss,
    )


@checkpoint_tag("EachHeadsLoss")
@dataclass(frozen=True, eq=False)
class _EachHeadsLoss:
    loss: Callable[[Step], Tensor]
    row_weights: Tensor | None
    """(heads, training rows)."""

    def __call__(self, step: Step) -> Tensor:
        losses = self.loss(_for_each_head(step)).unflatten(0, (len(step.y), -1))
        if self.row_weights is not None:
            losses = losses * self.row_weights[:, step.places].transpose(0, 1)
        # The curves show the mean, while each head gets the whole gradient of its own loss.
        return losses.detach().mean(1) + (losses - losses.detach()).sum(1)


@checkpoint_tag("AmongHeads")
@dataclass(frozen=True, eq=False)
class _AmongHeads:
    penalty: Callable[[Step], Tensor]

    def __call__(self, step: Step) -> Tensor:
        return self.penalty(_for_each_head(step).by_position())

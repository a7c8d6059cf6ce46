"""A mixture of experts as one network for the training loop, with its losses."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from dubito.core.architecture import Architecture, weights_under
from dubito.core.plan import Clock, Step
from dubito.core.seeds import derive
from dubito.engine.execution import Composite, ExecutionPlan
from dubito.engine.networks import Networks, share_equal
from dubito.engine.runner import in_mode, set_tensors
from dubito.engine.submodules import SubmoduleStack
from dubito.storage.identity import checkpoint_tag
from dubito.storage.records import UNSTORED
from dubito.uncertainty.likelihoods.base import Likelihood, PartsHead, logits_of
from dubito.uncertainty.likelihoods.categorical import Categorical

# Who learns. "ungated" is the experts, under equal weights.
_LEARNERS = ("both", "experts", "gate", "ungated")


def keep_top(logits: Tensor, top_k: int | None) -> Tensor:
    """(rows, experts): log weights, renormalised over each row's `top_k` largest."""
    if top_k is not None:
        values, chosen = logits.topk(top_k)
        logits = torch.full_like(logits, -math.inf).scatter(1, chosen, values)
    return logits.log_softmax(1)


def run_chosen(
    experts: Sequence[Callable[[Tensor], Tensor]], x: Tensor, log_weights: Tensor
) -> Tensor:
    """(experts, rows, width), with each expert run only on the rows that give it weight.

    Elsewhere it repeats the row's leading expert, at weight 0.
    """
    outputs = None
    for index, (expert, routing) in enumerate(zip(experts, log_weights.detach().T, strict=True)):
        count = int(routing.isfinite().sum())
        if count:
            # Two rows at least, for batch norm.
            rows = routing.topk(min(max(count, 2), len(routing))).indices.sort().values
            answers = expert(x[rows.to(x.device)])
            if outputs is None:
                outputs = answers.new_zeros(len(experts), len(x), answers.shape[1])
            outputs[index, rows] = answers
    assert outputs is not None
    leading = outputs[log_weights.argmax(1), torch.arange(len(x), device=outputs.device)]
    return torch.where(log_weights.T.isfinite()[..., None], outputs, leading.detach())


@checkpoint_tag("MixtureNet")
@dataclass(frozen=True, eq=False)
class MixtureNet(Architecture):
    """Outputs are (rows, experts, width + 1): each expert's own, then its log weight."""

    expert: Architecture
    gate: Architecture
    likelihood: Likelihood
    experts: int
    top_k: int | None
    skips: bool
    """Whether training leaves out the experts that a row does not choose."""
    execution: str = field(metadata=UNSTORED)
    batch_size: int
    learner: str = "both"
    start: dict[int, dict[str, Tensor]] | None = None
    """Weights to begin with, by seed."""

    def create(self, seed: int) -> nn.Module:
        *seeds, gate_seed = self._seeds(seed)
        module = _MixtureModule(self, [*map(self.expert.build, seeds)], self.gate.build(gate_seed))
        if self.start:
            set_tensors(module, self.start[seed])
        module.learner.fill_(_LEARNERS.index(self.learner))
        return module

    def split(self, trained: Networks) -> Iterator[tuple[Networks, Networks]]:
        """Each trained mixture's experts and gate, as networks of their own."""
        routing = Categorical(torch.arange(self.experts).numpy())
        for seed, weights in zip(trained.seeds, trained.weights, strict=True):
            *seeds, gate_seed = self._seeds(seed)
            experts = share_equal(
                [weights_under(f"experts.{i}.", weights) for i in range(self.experts)]
            )
            gate, rest = (weights_under("gate.", weights),), (trained.run, trained.stackable)
            yield (
                Networks(self.expert, trained.likelihood, tuple(seeds), experts, *rest),
                Networks(self.gate, routing, (gate_seed,), gate, *rest),
            )

    def _seeds(self, seed: int) -> list[int]:
        return [*(derive(seed, "expert", i) for i in range(self.experts)), derive(seed, "gate")]


@checkpoint_tag("_Mixture")
class _MixtureModule(Composite):
    learner: Tensor

    def __init__(self, net: MixtureNet, experts: list[nn.Module], gate: nn.Module) -> None:
        super().__init__()
        self.experts, self.gate = nn.ModuleList(experts), gate
        # A buffer, so that a checkpoint holds whose turn it is.
        self.register_buffer("learner", torch.tensor(0))
        self.read, self.top_k, self.skips = net.likelihood.read, net.top_k, net.skips
        self.run_experts = SubmoduleStack(experts, self.read, net.execution, net.batch_size)
        gate_execution = "loop" if net.execution == "loop" else "auto"
        self.run_gate = SubmoduleStack([gate], logits_of, gate_execution, net.batch_size)

    def execution_plan(self, sample: Tensor, training: bool) -> ExecutionPlan:
        if self.top_k and self.skips:
            return ExecutionPlan("loop", "each expert runs on its own rows")
        return self.run_experts.execution_plan(sample, training)

    def forward(self, x: Tensor) -> Tensor:
        learner, grad = _LEARNERS[int(self.learner)], torch.is_grad_enabled()
        # The part that waits gets no gradient and keeps its batch-norm statistics.
        learns = learner in ("both", "gate")
        if learner == "ungated":
            logits = torch.zeros(len(x), len(self.experts), dtype=torch.float32, device=x.device)
            log_weights = keep_top(logits, None)
        else:
            with torch.set_grad_enabled(grad and learns):
                log_weights = keep_top(self.run_gate(x, self.training and learns)[0], self.top_k)
        learns = learner != "gate"
        with torch.set_grad_enabled(grad and learns):
            outputs = self._answers(x, log_weights, self.training and learns)
        return torch.cat([outputs.transpose(0, 1), log_weights[..., None].to(outputs.dtype)], -1)

    def _answers(self, x: Tensor, log_weights: Tensor, training: bool) -> Tensor:
        if not (self.top_k and self.skips):
            return self.run_experts(x, training)
        experts = [
            lambda x, expert=expert: self.read(expert(x))
            for expert in in_mode(self.experts, training)
        ]
        return run_chosen(experts, x, log_weights)


@checkpoint_tag("Alternate")
@dataclass(frozen=True)
class AlternatingCollector:
    """A collector that gives even epochs to the experts and odd ones to the gate."""

    epochs: int

    def __call__(self, memory: dict[str, Tensor], module: nn.Module, clock: Clock) -> None:
        assert isinstance(module, _MixtureModule)
        coming = clock.step * self.epochs // clock.steps
        module.learner.fill_(_LEARNERS.index("gate" if coming % 2 else "experts"))


@checkpoint_tag("MixtureLikelihood")
@dataclass(frozen=True, eq=False)
class MixtureHead(PartsHead):
    """Reads a `MixtureNet`'s outputs."""

    def part_outputs(self, outputs: Tensor) -> Tensor:
        return outputs[..., :-1]

    def parts(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """(members, rows, experts): each expert's negative log likelihood, and its log weight."""
        return self.part_nll(outputs, y), outputs[..., -1]

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        each, log_weights = self.parts(outputs, y)
        return -(log_weights - each).logsumexp(-1)

    def pooled(self, outputs: Tensor) -> Tensor:
        return (self.part_outputs(outputs) * outputs[..., -1:].exp()).sum(2)


@checkpoint_tag("MixtureLoss")
@dataclass(frozen=True)
class MixtureLoss:
    """The "ensemble" or the "sum" loss, plus the importance loss."""

    kind: str
    importance: float
    localised: bool
    generalist: float

    def __call__(self, step: Step) -> Tensor:
        assert isinstance(step.likelihood, MixtureHead)
        each, log_weights = step.likelihood.parts(step.outputs, step.targets)
        load = log_weights.exp().sum(1)
        losses = self.importance * (load.var(1) / load.mean(1) ** 2)[:, None]
        if self.generalist:
            losses = losses + self.generalist * each.sum(-1)
        if self.localised:
            # Each expert learns from its own classes, and the mixture's loss trains the gate.
            losses = losses + each.gather(2, step.y[..., None] % each.shape[2])[..., 0]
            each = each.detach()
        if self.kind == "sum":
            return losses + (log_weights.exp() * each).sum(-1)
        return losses - (log_weights - each).logsumexp(-1)

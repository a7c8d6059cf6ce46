"""Mixtures of experts.

A gate weighs the experts for each row: p(y | x) = Σ_m g_m(x)·p_m(y | x). The "ensemble" loss is
that mixture's negative log likelihood; the "sum" loss is −Σ_m g_m·log p_m(y | x). The importance
loss, Var(I)/mean(I)² with I_m = Σ_batch g_m, keeps every expert in use.

Sources: Jacobs et al. 1991 (https://doi.org/10.1162/neco.1991.3.1.79); Shazeer et al. 2017
(https://arxiv.org/abs/1701.06538) for the importance loss and sparse routing; Petrulionyte 2021 for
the gates, the localised experts, the schedules and the Bayesian gates.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from dubito.core.data import Data
from dubito.core.fitted import Fitted, pooled
from dubito.core.input_spec import ARRAYS, check_inputs
from dubito.core.method import Method
from dubito.core.plan import Plan, likelihood_loss
from dubito.data.transforms import stand_ins
from dubito.engine.networks import Networks
from dubito.errors import DubitoError, check_choice, check_count, check_flag, check_number
from dubito.methods.dropout.mc_dropout import MCDropout
from dubito.methods.laplace.method import Laplace
from dubito.methods.moe.gates import GATES, gate_architecture
from dubito.methods.moe.mixture import Mixture
from dubito.methods.moe.network import AlternatingCollector, MixtureHead, MixtureLoss, MixtureNet
from dubito.methods.moe.tempered_gate import TemperedGate, gate_losses
from dubito.methods.refinement import Refinement
from dubito.methods.shift.distance_temperature import (
    fit_distance_temperature,
    score_on_proxy_shifts,
)
from dubito.methods.shift.proxy_shifts import check_stand_ins
from dubito.methods.single import Single
from dubito.uncertainty.likelihoods.categorical import Categorical

_PRIOR_VARIANCES = (0.1, 1, 2, 10, 100)
_CAUTION = 0.1


@dataclass(frozen=True)
class MoE(Method):
    """Experts under a gate that weighs them for each row; `Prediction.weights` holds its weights.

    Parameters
    ----------
    experts : int
        How many copies of the estimator's `net` there are; at least 2.
    gate : str or Module
        "conv", "mlp", "expert" for the experts' network with a new last layer, or a module of your
        own with one logit for each expert. "auto" is conv for images of at least 22×22, expert for
        inputs that are not float32 arrays, and otherwise mlp.
    loss : str
        "ensemble" is the mixture's negative log likelihood. "sum" adds up the experts' own,
        weighted by the gate.
    importance : float
        The weight on the importance loss, which keeps every expert in use.
    top_k : int or None
        Run only this many experts for a row; at least 2. None runs them all.
    localised : bool
        Whether class y trains expert y mod `experts` alone.
    schedule : str
        "joint", "alternating" by epoch, or "gate-last", which trains the experts under equal
        weights and then the gate in a run of its own.
    gate_method : MCDropout, Laplace or None
        Makes the gate Bayesian.
    generalist : float
        The weight on every expert's own loss on every row, as in an ensemble.
    relax : bool, or list of str, callable or StandIn
        Whether the gate tends to equal weights on unfamiliar inputs. A list gives the stand-ins to
        fit that on. It cannot be combined with `top_k`.

    Examples
    --------
    >>> print(MoE(gate="mlp", gate_method=Laplace(prior_variance=1)))
    moe(gate=mlp, gate_method=laplace(prior_variance=1))
    """

    experts: int = 5
    gate: Any = "auto"
    loss: str = "ensemble"
    importance: float = 0.1
    top_k: int | None = None
    localised: bool = False
    schedule: str = "joint"
    gate_method: Refinement | None = None
    generalist: float = 0.0
    relax: Any = False

    name = "moe"
    takes_dense_targets = False

    @property
    def needs_pixels(self) -> bool:
        return bool(self.relax) or self.gate not in ("auto", "mlp", "expert")

    def __post_init__(self) -> None:
        check_count("experts", self.experts, 2)
        if isinstance(self.gate, str):
            check_choice("gate", self.gate, GATES)
        check_choice("loss", self.loss, ["ensemble", "sum"])
        check_number("importance", self.importance)
        check_number("generalist", self.generalist)
        if not isinstance(self.relax, bool):
            object.__setattr__(self, "relax", stand_ins.checked(self.relax))
        if self.relax and self.top_k:
            raise DubitoError(
                "relax needs every expert's answer, which top_k skips. Use one of them."
            )
        check_flag("localised", self.localised)
        check_choice("schedule", self.schedule, ["joint", "alternating", "gate-last"])
        if self.top_k is not None:
            check_count("With one expert a row the gate gets no gradient, so top_k", self.top_k, 2)
            check_number("top_k", self.top_k, 2, self.experts, "[]")
        refined = self.gate_method
        if refined is not None and not (
            isinstance(refined, Laplace | MCDropout) and refined.base == Single()
        ):
            raise DubitoError(f"gate_method must be mc-dropout or laplace; got {refined}.")

    @property
    def uses_unlabelled(self) -> bool:
        return bool(self.relax)

    def resolve(self, plan: Plan, data: Data) -> Method:
        if self.relax is not True:
            return super().resolve(plan, data)
        if not (usual := stand_ins.usual("select", data.inputs)):
            raise DubitoError("relax has stand-ins for tables and images only. List your own.")
        return replace(self, relax=usual).resolve(plan, data)

    def ignored_options(self, plan: Plan, data: Data) -> dict[str, str]:
        if isinstance(self.gate_method, Laplace) and self.gate_method.link == "probit":
            return {"gate_method.samples": "a gate takes draws only with link=sampled"}
        return {}

    def inner_methods(self) -> list[Method]:
        return []  # The gate's method sees the gate's classes, whatever the task.

    def fit(self, plan: Plan, data: Data) -> Fitted:
        if self.relax is True:
            return self.resolve(plan, data).fit(plan, data)
        if not self.relax:
            return self._mixtures(plan, data)
        check_inputs("relax", ARRAYS, data.inputs)
        check_stand_ins(self.relax, data, "relax")
        plain = replace(self, relax=False)
        fitted = plain.fit(plan, data)
        results = score_on_proxy_shifts(fitted, plain, self.relax, plan, data)
        return TemperedGate(fitted, fit_distance_temperature(results, _CAUTION, losses=gate_losses))

    def _mixtures(self, plan: Plan, data: Data) -> Fitted:
        self._check(plan)
        routing = Categorical(np.arange(self.experts))
        gate = gate_architecture(self.gate, plan, self.experts, data)
        gate_plan = replace(plan, architecture=gate, likelihood=routing)
        if self.gate_method:
            gate_plan = self.gate_method.prepare(gate_plan, data)
        net = MixtureNet(
            plan.architecture,
            gate_plan.architecture,
            plan.likelihood,
            self.experts,
            self.top_k,
            skips=not self.localised,
            execution=plan.runtime.execution,
            batch_size=min(plan.batch_size, len(data.train)),
        )
        mixtures = []
        for experts, gating in net.split(self._train(net, plan, data)):
            mixtures.append(
                self._refine(Mixture(experts, gating, self.top_k), gate_plan, plan, data)
            )
        return pooled(mixtures)

    def _check(self, plan: Plan) -> None:
        if plan.penalty or plan.loss is not likelihood_loss:
            raise DubitoError("moe has its own loss, so no penalty or other loss can go around it.")
        classes = len(plan.likelihood.labels)
        if self.localised and classes < self.experts:
            raise DubitoError(
                f"localised gives each of the {self.experts} experts its own classes, but y has "
                f"{classes or 'no'} classes. Use fewer experts, or leave localised out."
            )
        if self.top_k and not self.localised and plan.runtime.execution == "stacked":
            raise DubitoError(
                "With top_k each expert runs on its own rows, so they cannot be stacked. "
                "Use execution='auto'."
            )
        if self.schedule == "alternating" and plan.epochs < 2:
            raise DubitoError("schedule=alternating needs 2 epochs or more: one for each part.")

    def _train(self, net: MixtureNet, plan: Plan, data: Data) -> Networks:
        loss = MixtureLoss(self.loss, self.importance, self.localised, self.generalist)
        plan = replace(plan, head=MixtureHead(plan.likelihood, plan.own_loss), loss=loss)
        if self.schedule == "alternating":
            net = replace(net, learner="experts")
            plan = replace(plan, collectors=(*plan.collectors, AlternatingCollector(plan.epochs)))
        elif self.schedule == "gate-last":
            first = replace(plan, architecture=replace(net, learner="ungated"))
            start = Single().fit(replace(first, loss=replace(loss, kind="sum")), data)
            net = replace(
                net, learner="gate", start=dict(zip(start.seeds, start.weights, strict=True))
            )
        return Single().fit(replace(plan, architecture=net), data)

    def _refine(self, mixture: Mixture, gate_plan: Plan, plan: Plan, data: Data) -> Mixture:
        method, gate = self.gate_method, cast(Networks, mixture.gate)
        if method is None:
            return mixture
        if not isinstance(method, Laplace):
            return replace(mixture, gate=method.finish(gate, gate_plan, data))
        posterior = method.posterior(gate, gate_plan, data)
        if method.link == "probit":
            posterior = replace(posterior, draws=0)  # Only the mixture of its draws would be used.
        if method.prior_variance is not None:
            return replace(mixture, gate=posterior)
        # A gate has no labels and so no evidence; the mixture's held-out likelihood stands in.
        options = [
            replace(mixture, gate=replace(posterior, precision=1 / v)) for v in _PRIOR_VARIANCES
        ]
        rows = data.validation or data.train
        return max(options, key=lambda option: option.log_likelihood(rows, plan))

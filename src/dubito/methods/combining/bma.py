"""Bayesian model averaging.

A model's weight is in proportion to its prior times its evidence. The log evidence is one of

    held-out   Σ log p(y | x) over the validation rows
    bic        Σ log p(y | x) over the N training rows − ½·P·log N, for P weights
    laplace    the same sum − ½(δ‖W‖² + log det(G + δI) − P·log δ), over the last layer

Each is a sum over rows, so with many rows the weights collapse onto one model. That is the right
answer if one of the models is true; where none is, stacking predicts better.

Source: Hoeting et al. 1999 (https://doi.org/10.1214/ss/1009212519).
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.method import Method, check_supported
from dubito.core.plan import Plan
from dubito.engine.networks import Networks
from dubito.errors import DubitoError, check_choice, check_number
from dubito.methods.combining.members import Combination, Variant, usual_members
from dubito.methods.combining.weights import weighted_pool
from dubito.methods.laplace.method import Laplace
from dubito.methods.weights.flat import flat_weights


@dataclass(frozen=True)
class BMA(Combination):
    """Heterogeneous `members`, weighted by their evidence; `details_["weights"]` shows the result.

    Parameters
    ----------
    members : list or None
        The models to mix: methods, estimators, scikit-learn models, or strings for them. None takes
        three that suit the data.
    evidence : str
        "held-out", or for plain networks "bic" or "laplace". "auto" is held-out where there are
        validation rows, and otherwise laplace.
    prior : list of float or None
        A weight for each of the `members`, which must then be listed. None weighs them equally.

    Examples
    --------
    >>> print(BMA(["mlp(hidden=[8])", "mlp(hidden=[64])"], evidence="bic"))
    bma(members=[single(net="mlp(hidden=[8])"), single(net="mlp(hidden=[64])")], evidence=bic)
    """

    evidence: str = "auto"
    prior: tuple[float, ...] | None = None

    name = "bma"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("evidence", self.evidence, ["auto", "held-out", "bic", "laplace"])
        if self.prior is not None:
            if np.shape(self.prior) != (len(self.members or ()),):
                raise DubitoError("prior needs one weight for each of the members. List both.")
            for weight in self.prior:
                check_number("Each prior weight", weight, ends="()")
            object.__setattr__(self, "prior", tuple(self.prior))

    def resolve(self, plan: Plan, data: Data) -> Combination:
        evidence = self.evidence
        if evidence == "auto":
            evidence = "held-out" if data.validation else "laplace"
        members = self.members or usual_members(plan, data, networks_only=evidence != "held-out")
        return Combination.resolve(replace(self, evidence=evidence, members=members), plan, data)

    def combine(self, members: list[tuple[Method, Plan]], data: Data) -> Fitted:
        for member, plan in members:
            self._check(member, plan, data)
        models = [member.fit(plan, data) for member, plan in members]
        pairs = zip(models, members, strict=True)
        evidence = np.array([self._log_evidence(model, plan, data) for model, (_, plan) in pairs])
        notes = {"members": tuple(str(member) for member, _ in members), "log_evidence": evidence}
        return weighted_pool(
            models, scipy.special.softmax(evidence + np.log(self.prior or 1)), notes
        )

    def _check(self, member: Method, plan: Plan, data: Data) -> None:
        if self.evidence == "held-out":
            data.validation_for("With evidence=held-out, bma")
        elif not member.gives_networks:
            raise DubitoError(
                f"evidence={self.evidence} needs plain networks, which {member} does not give. "
                "Use evidence=held-out, with validation above 0."
            )
        elif self.evidence == "laplace":
            check_supported(Laplace(), plan, data)
            Laplace().prepare(
                member.edit(plan, data) if isinstance(member, Variant) else plan, data
            )

    def _log_evidence(self, model: Fitted, plan: Plan, data: Data) -> float:
        if self.evidence == "held-out":
            return model.log_likelihood(data.validation_for(self.name), plan)
        assert isinstance(model, Networks)
        plan, each = replace(plan, architecture=model.architecture), []
        for network in map(model.member, range(model.members)):
            fit = network.log_likelihood(data.train, plan)
            if self.evidence == "laplace":
                each.append(fit - Laplace().posterior(network, plan, data).complexity())
            else:
                size = len(flat_weights(network))
                each.append(fit - size / 2 * math.log(data.train.total_weight))
        return scipy.special.logsumexp(each) - math.log(len(each))

"""A second network for rows that were prepared for a first."""

import math
from dataclasses import replace
from typing import Any

from dubito.core.architecture import Architecture
from dubito.core.data import Data
from dubito.core.plan import Plan
from dubito.errors import DubitoError
from dubito.nets.built_in import BuiltIn, check_name, pick
from dubito.nets.user.module import UserModule
from dubito.uncertainty.likelihoods.dense import Dense


def another_network(net: Any, plan: Plan, data: Data) -> Architecture:
    """What `net=` names, for the plan's targets and for rows as its own network takes them."""
    spec, likelihood = data.inputs, plan.likelihood
    if not isinstance(net, str):
        module = UserModule.of(net).sized_for(spec, plan.architecture)
        suited = likelihood.suited_to(module.endings())
        if getattr(suited, "centre", None) != getattr(likelihood, "centre", None):
            raise DubitoError(
                f"{module.label}'s mean is bounded, so it cannot reach a standardised target. "
                "End it in a linear layer."
            )
        return module
    check_name(net)
    if isinstance(plan.architecture, BuiltIn):
        return replace(plan.architecture, net=pick(net, spec, isinstance(likelihood, Dense)))
    if not spec.suits_built_in:
        raise DubitoError(f"{net} takes a table or images of float32. Give a module of your own.")
    # A user's module gets the rows as they were given, but a built-in one needs them standardised.
    most = max(2**22 // math.prod(spec.shape), 2)
    x = data.train.thinned(most).head(most).transpose(0, 1).flatten(1)
    scale = x.std(1, correction=0)
    return BuiltIn(
        pick(net, spec), spec.shape, likelihood.width, x.mean(1), scale.where(scale > 0, 1)
    )
